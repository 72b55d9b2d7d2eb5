# torch.optim.Adam
name: adam
_target_: nnfit.optim.optimizers.adam
lr: null  # on the thermometer 0.01
weight_decay: null
momentum: null  # the first beta
beta2: null
