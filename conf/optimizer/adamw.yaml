# torch.optim.AdamW
name: adamw
_target_: nnfit.optim.optimizers.adamw
lr: null  # on the thermometer 0.01
weight_decay: null
momentum: null  # the first beta
beta2: null
