defaults:
  - /table_layout@_here_
  - _self_

name: ratings
_target_: nnfit.data.ratings.source.RatingsSource
user: null
item: null
augment: true
dayfirst: null
group: null  # rows that share this column's value stay in one fold
time: null  # hold out the latest rows by this column
weight: null  # a column of row weights
