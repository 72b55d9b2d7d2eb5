# For images: blocks of two convolutions and a pool.
name: deep_cnn
_target_: nnfit.networks.convolutional.DeepCNN
width: null  # channels of the first block, or a list with one width per block
depth: null  # blocks
dropout: null
norm: null  # none, batch, layer, instance or group
pool: null  # max, average or adaptive
