name: mae
_target_: nnfit.objectives.losses.mae
