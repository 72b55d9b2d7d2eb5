# Two stacks of hidden layers on the same input.
name: branched
_target_: nnfit.networks.dense.Branched
width: null  # units of each hidden layer, or a list with one width per layer
depth: null
dropout: null
norm: null  # none, batch or layer
