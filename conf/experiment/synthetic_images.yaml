# @package _global_
# Discs, rings and crosses in synthetic images.
defaults:
  - override /data: images
