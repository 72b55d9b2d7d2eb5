# For text.
name: gru
_target_: nnfit.networks.sequence.GRU
width: null  # units of each hidden layer, or a list with one width per layer
depth: null
embedding: null  # size of each word's vector
bidirectional: null
dropout: null
pool: null  # over the text: max, average or adaptive
