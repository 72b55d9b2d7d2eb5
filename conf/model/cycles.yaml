# A line plus sine waves of one number.
name: cycles
_target_: nnfit.networks.curves.Cycles
width: null  # waves
