name: identity
_target_: nnfit.networks.layers.PassThrough
