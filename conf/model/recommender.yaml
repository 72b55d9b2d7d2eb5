# For ratings: biases, a dot product of embeddings, and an MLP on both.
name: recommender
_target_: nnfit.networks.recommender.Recommender
width: null  # units of each hidden layer, or a list with one width per layer
depth: null
embedding: null  # size of each user's and item's vector
dropout: null
