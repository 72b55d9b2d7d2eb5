name: focal
_target_: nnfit.objectives.losses.focal
alpha: 0.25  # the weight of the second of two classes
gamma: 2.0  # how strongly easy rows are discounted
class_weights: null  # a list, in the order of the classes
