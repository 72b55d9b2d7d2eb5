# A shared trunk, and a head for each target.
name: multitask
_target_: nnfit.networks.dense.Multitask
width: null  # units of each hidden layer, or a list with one width per layer
depth: null
dropout: null
norm: null  # none, batch or layer
