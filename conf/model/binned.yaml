# An MLP over piecewise-linear bins of each number, with a learned sparse scale on each.
name: binned
_target_: nnfit.networks.binned.Binned
width: null  # units of each hidden layer, or a list with one width per layer
depth: null
dropout: null
norm: null  # none, batch or layer
embedding: null  # quantile bins per number, on average
