# Hidden layers, then a linear one. On the thermometer, one of 13 units.
name: mlp
_target_: nnfit.networks.MLP
width: null  # units of each hidden layer, or a list with one width per layer
depth: null
dropout: null
norm: null  # none, batch or layer
