# Rises for a fifth of the run, and then falls to zero.
name: one_cycle
_target_: nnfit.optim.schedules.one_cycle
