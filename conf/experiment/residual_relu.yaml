# @package _global_
# One block of x + relu(linear(x)).
defaults:
  - override /model: residual
  - override /activation: relu
  - override /optimizer: adam
