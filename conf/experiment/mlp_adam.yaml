# @package _global_
# Thirteen tanh units, which bend to fit the noise.
defaults:
  - override /model: mlp
  - override /activation: tanh
  - override /optimizer: adam

model:
  width: 13
optimizer:
  lr: 0.01
trainer:
  max_epochs: 5000
