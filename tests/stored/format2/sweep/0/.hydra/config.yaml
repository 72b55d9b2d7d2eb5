seed: 0
engine: auto
resume: null
model:
  width: 2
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
  name: auto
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
  path: null
  test_path: null
  target: null
  batch_size: null
  outliers: drop
  name: thermometer
  _target_: nnfit.data.thermometer.ThermometerSource
  input_scale: 0.1
trainer:
  max_epochs: 2
  patience: null
  gradient_clip_val: null
  precision: 32
  compile: auto
  devices: 1
  num_nodes: 1
  record: true
  checkpoint_seconds: 30
activation:
  name: auto
schedule:
  name: auto
accelerator:
  name: auto
