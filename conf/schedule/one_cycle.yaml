name: one_cycle
