defaults:
  - /table_layout@_here_
  - _self_

name: table
_target_: nnfit.data.tables.source.TableSource
task: auto  # auto, regression or classification
inputs: null
drop: []
types: {}  # column: number, category or date
dayfirst: null
standardize: true
group: null  # rows that share this column's value stay in one fold
time: null  # hold out the latest rows by this column
weight: null  # a column of row weights
