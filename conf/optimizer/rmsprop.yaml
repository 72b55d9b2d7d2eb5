# torch.optim.RMSprop
name: rmsprop
_target_: nnfit.optim.optimizers.rmsprop
lr: null  # on the thermometer 0.01 for the line, and 0.001 for a network
weight_decay: null
momentum: null
beta2: null  # its alpha
