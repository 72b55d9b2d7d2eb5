# @package _global_
optimizer:
  name: lbfgs
trainer:
  max_epochs: 10  # each is up to 20 iterations
