# An MLP over the leading principal components, for spectra.
name: projected
_target_: nnfit.networks.projected.Projected
width: null  # units of each hidden layer, or a list with one width per layer
depth: null
dropout: null
norm: null  # none, batch or layer
embedding: null  # principal components
