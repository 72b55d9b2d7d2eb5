# @package _global_
# The topics of synthetic messages to a help desk.
defaults:
  - override /data: text
