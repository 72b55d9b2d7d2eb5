defaults:
  - /table_layout@_here_
  - _self_

name: text
_target_: nnfit.data.text.source.TextSource
text: null
task: auto
length: 256  # tokens of a text that are read
augment: true
dayfirst: null
group: null  # rows that share this column's value stay in one fold
time: null  # hold out the latest rows by this column
weight: null  # a column of row weights
