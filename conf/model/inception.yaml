# For images: blocks of parallel 3x3 and 5x5 paths.
name: inception
_target_: nnfit.networks.convolutional.Inception
width: null  # channels of the first block, or a list with one width per block
depth: null  # blocks
dropout: null
norm: null  # none, batch, layer, instance or group
pool: null  # max, average or adaptive
