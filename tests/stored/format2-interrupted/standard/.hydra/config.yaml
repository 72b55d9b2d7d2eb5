seed: 0
engine: standard
resume: null
model:
  width: 4
  depth: 1
  dropout: null
  norm: null
  init: null
  pool: null
  embedding: null
  bidirectional: null
  replicas: null
  source: null
  start_from: null
  freeze: []
  name: mlp
  _target_: nnfit.networks.MLP
optimizer:
  lr: null
  weight_decay: null
  momentum: null
  beta2: null
  name: adamw
  _target_: nnfit.optim.optimizers.adamw
loss:
  delta: null
  alpha: null
  gamma: null
  class_weights: null
  name: auto
validation:
  folds: 2
  share: null
  refit: true
  seed: 0
  independent: false
  name: kfold
threshold:
  recall: null
  precision: null
  cost: null
  label: null
data:
  path: rows.csv
  test_path: null
  target: y
  batch_size: 8
  outliers: drop
  sheet: null
  header: null
  separator: null
  decimal: null
  encoding: null
  missing: null
  name: table
  _target_: nnfit.data.tables.source.TableSource
  task: auto
  inputs: null
  drop: []
  types: {}
  dayfirst: null
  standardize: true
  group: null
  time: null
  weight: null
trainer:
  max_epochs: 12
  patience: null
  gradient_clip_val: null
  precision: auto
  compile: auto
  devices: 1
  num_nodes: 1
  record: false
  checkpoint_seconds: 30
activation:
  name: auto
schedule:
  name: auto
accelerator:
  name: auto
