# @package _global_
# The straight line, found by gradient descent.
defaults:
  - override /model: linear
  - override /optimizer: sgd

optimizer:
  lr: 0.01
trainer:
  max_epochs: 3000
