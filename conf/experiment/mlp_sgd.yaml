# @package _global_
# The same network under plain gradient descent.
defaults:
  - override /model: mlp
  - override /activation: tanh
  - override /optimizer: sgd

optimizer:
  lr: 0.001
