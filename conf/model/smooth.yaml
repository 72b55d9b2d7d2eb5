# Like binned, with a few bins and a mild penalty, for targets that bend gently.
name: smooth
_target_: nnfit.networks.binned.Smooth
width: null  # units of each hidden layer, or a list with one width per layer
depth: null
dropout: null
norm: null  # none, batch or layer
embedding: null  # quantile bins per number, on average
