# torch.optim.SGD
name: sgd
_target_: nnfit.optim.optimizers.sgd
lr: null  # on the thermometer 0.01 for the line, and 0.001 for a network
weight_decay: null
momentum: null  # on the thermometer 0, and otherwise 0.9
