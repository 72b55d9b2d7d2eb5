# @package _global_
defaults:
  - /sized_to_data
  - /table_layout@data
  - override /model: auto
  - override /activation: auto
  - override /optimizer: auto

data:
  name: ratings
  user: null
  item: null
  augment: true
