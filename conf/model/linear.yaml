# One linear layer.
name: linear
_target_: nnfit.networks.Linear
