name: huber
_target_: nnfit.objectives.losses.huber
delta: 1.0  # where it turns linear
