# A constant plus exponentials of one number.
name: exponentials
_target_: nnfit.networks.curves.Exponentials
width: null  # exponentials
