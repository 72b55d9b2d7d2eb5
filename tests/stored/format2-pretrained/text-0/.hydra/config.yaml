seed: 0
engine: auto
resume: null
model:
  width: null
  depth: null
  dropout: null
  norm: null
  init: null
  pool: null
  embedding: null
  bidirectional: null
  replicas: 1
  source: null
  start_from: null
  freeze: []
  backbone: text
  finetune: 0
  backbone_rate: null
  name: pretrained
  _target_: nnfit.networks.pretrained.Pretrained
optimizer:
  lr: null
  weight_decay: null
  momentum: null
  beta2: null
  name: auto
loss:
  delta: null
  alpha: null
  gamma: null
  class_weights: null
  name: auto
validation:
  folds: null
  share: null
  refit: true
  seed: 0
  independent: false
  name: holdout
threshold:
  recall: null
  precision: null
  cost: null
  label: null
data:
  path: text.csv
  val_path: null
  test_path: null
  target: null
  batch_size: null
  outliers: drop
  sheet: null
  header: null
  separator: null
  decimal: null
  encoding: null
  missing: null
  name: text
  _target_: nnfit.data.text.source.TextSource
  text: null
  task: auto
  length: 256
  augment: true
  dayfirst: null
  group: null
  time: null
  weight: null
trainer:
  max_epochs: 2
  patience: null
  gradient_clip_val: null
  precision: 32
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
