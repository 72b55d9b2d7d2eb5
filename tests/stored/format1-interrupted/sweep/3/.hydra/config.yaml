seed: 1
engine: auto
resume: null
model:
  width: 3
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
optimizer:
  lr: 0.01
  weight_decay: null
  momentum: null
  beta2: null
  name: adam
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
  name: auto
data:
  path: null
  test_path: null
  target: null
  batch_size: null
  name: thermometer
  input_scale: 0.1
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
  name: tanh
schedule:
  name: auto
accelerator:
  name: auto
