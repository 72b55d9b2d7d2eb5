defaults:
  - /table_layout@_here_
  - _self_

name: images
_target_: nnfit.data.images.source.ImageSource
size: null  # the side of the square that images are resized to
augment: true
# Where data.path is a table of files:
image: null  # the column of file names
task: auto
dayfirst: null
group: null  # rows that share this column's value stay in one fold
time: null  # hold out the latest rows by this column
weight: null  # a column of row weights
