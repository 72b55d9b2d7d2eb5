# @package _global_
# The sizes and rates elsewhere suit the thermometer. Any other data has its own chosen for it.
model:
  width: null
  depth: null
optimizer:
  lr: null
trainer:
  max_epochs: null
