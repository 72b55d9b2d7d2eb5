# @package _global_
# Synthetic stars that users gave to items.
defaults:
  - override /data: ratings
