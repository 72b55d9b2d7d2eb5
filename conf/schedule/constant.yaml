name: constant
_target_: nnfit.optim.schedules.constant
