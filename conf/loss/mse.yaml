name: mse
_target_: nnfit.objectives.losses.mse
