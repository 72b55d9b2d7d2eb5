# Falls to a hundredth.
name: exponential
_target_: nnfit.optim.schedules.exponential
