defaults:
  - /table_layout@_here_
  - _self_

name: table
_target_: nnfit.data.tables.source.TableSource
task: auto  # auto, regression or classification
inputs: null
drop: []
types: {}  # column: number, category, date or text
dayfirst: null
standardize: true
outliers: drop  # or keep: rows with a wild cell
group: null  # rows that share this column's value stay in one fold
time: null  # hold out the latest rows by this column
weight: null  # a column of row weights
