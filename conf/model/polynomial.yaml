# A polynomial of up to three numbers.
name: polynomial
_target_: nnfit.networks.curves.Polynomial
width: null  # the degree
