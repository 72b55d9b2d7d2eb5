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
  dayfirst: null
  group: null  # rows that share this column's value stay in one fold
  time: null  # hold out the latest rows by this column
