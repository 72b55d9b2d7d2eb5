# Falls to zero.
name: cosine
_target_: nnfit.optim.schedules.cosine
