# An epoch is one step on all rows; the thermometer takes 300.
name: lm
_target_: nnfit.optim.marquardt.LevenbergMarquardt
weight_decay: null
