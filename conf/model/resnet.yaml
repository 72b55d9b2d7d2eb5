# For images: residual blocks.
name: resnet
_target_: nnfit.networks.convolutional.ResNet
width: null  # channels of the first block, or a list with one width per block
depth: null  # blocks
dropout: null
norm: null  # none, batch, layer, instance or group
pool: null  # max, average or adaptive
