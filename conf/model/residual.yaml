# An input layer, blocks of x + activation(linear(x)), and an output layer.
name: residual
_target_: nnfit.networks.Residual
width: null
depth: null  # blocks
dropout: null
norm: null  # none, batch or layer
