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
  name: cnn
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
  folds: 5
  share: null
  refit: true
  seed: 0
  name: holdout
data:
  path: shapes
  test_path: null
  target: null
  batch_size: null
  name: images
  size: null
  augment: true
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
