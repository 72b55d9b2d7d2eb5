# @package _global_
optimizer:
  name: lm
trainer:
  max_epochs: 300
