# For images. On text it is nnfit.networks.sequence.TextCNN.
name: cnn
_target_: nnfit.networks.convolutional.CNN
width: null  # channels of the first block, or a list with one width per block
depth: null  # blocks
dropout: null
norm: null  # none, batch, layer, instance or group
pool: null  # max, average or adaptive
