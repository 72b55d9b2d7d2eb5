# @package _global_
defaults:
  - /sized_to_data
  - override /model: auto
  - override /activation: auto
  - override /optimizer: auto

data:
  name: images
  size: null  # the side of the square that images are resized to
  augment: true
