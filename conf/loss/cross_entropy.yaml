name: cross_entropy
_target_: nnfit.objectives.losses.cross_entropy
class_weights: null  # a list, in the order of the classes
