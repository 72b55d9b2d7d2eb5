# An MLP over learned waves of each number and a vector for each category.
name: embedded
_target_: nnfit.networks.embedded.Embedded
width: null  # units of each hidden layer, or a list with one width per layer
depth: null
dropout: null
norm: null  # none, batch or layer
embedding: null  # values per column
