# For two classes, where the two losses are the same.
name: bce
_target_: nnfit.objectives.losses.cross_entropy
class_weights: null  # a list, in the order of the classes
