# torch.optim.LBFGS with a line search. An epoch is up to 20 iterations; the thermometer takes 10.
name: lbfgs
_target_: nnfit.optim.optimizers.lbfgs
lr: null
weight_decay: null
