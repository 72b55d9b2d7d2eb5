# Every key is described in docs/configuration.md. `null` and `auto` leave a value to be chosen
# for the data: the thermometer gets 13 tanh units, and Adam at 0.01 for 5,000 epochs.
# Later entries of this list win over earlier ones, and the command line over all.
defaults:
  - _self_
  - data: thermometer
  - model: auto
  - activation: auto
  - optimizer: auto
  - schedule: auto
  - loss: auto
  - accelerator: auto
  - validation: auto
  - callbacks: null
  - logger: null
  - experiment: null
  - override hydra/sweeper: nnfit
  - override hydra/launcher: nnfit
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
engine: auto  # auto, stacked or standard
resume: null  # the folder of a run or a sweep to finish

# Each section has the same keys whichever option is chosen, so that a sweep can cross them freely.
model:
  width: null  # units of each hidden layer, or a list with one width per layer
  depth: null
  dropout: null
  norm: null  # none, batch or layer; for images also instance or group
  init: null  # default, xavier, kaiming or spread
  pool: null  # max, average or adaptive
  embedding: null
  bidirectional: null
  replicas: null  # networks from different seeds, averaged
  source: null  # the same as _target_: your own nn.Module, as module.Class
  start_from: null  # an earlier run's folder
  freeze: []
  backbone: null  # these three are for model=pretrained
  finetune: null
  backbone_rate: null

optimizer:
  lr: null
  weight_decay: null
  momentum: null
  beta2: null

loss:
  delta: null
  alpha: null
  gamma: null
  class_weights: null  # a list, in the order of the classes

validation:
  folds: null
  share: null
  refit: true  # after a holdout on a table, train the kept network on all rows
  seed: 0
  independent: false  # true: do not look for copies, groups, set points or drift

# When a class is predicted. Give one of the first three, or none for the likeliest class.
threshold:
  recall: null
  precision: null
  cost: null  # of a miss, in false alarms
  label: null  # the class; by default the rarest

data:
  path: null
  val_path: null  # your own validation rows, in place of rows held out from data.path
  test_path: null
  target: null
  batch_size: null
  outliers: drop  # or keep: rows with a cell that lies wildly far from all others

# Any other key, as in +trainer.max_steps=100, goes to Lightning's Trainer.
trainer:
  max_epochs: null
  patience: null  # epochs without a better held-out loss before stopping
  gradient_clip_val: null
  precision: auto  # auto, bf16, 32 or 64
  compile: auto
  devices: 1
  num_nodes: 1
  record: true  # activation and gradient statistics
  checkpoint_seconds: 30

hydra:
  job:
    name: train
    chdir: false
  output_subdir: null  # nnfit writes .hydra/ itself, once it knows that the folder is free
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${nnfit.unique:}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${nnfit.unique:}-sweep
    subdir: ${hydra.job.num}
  help:
    app_name: nnfit train
    header: |
      nnfit train [-m] [--config-dir DIR] [KEY=VALUE ...]

        nnfit train optimizer=sgd model.width=32                     the built-in thermometer
        nnfit train data=table data.path=cells.csv data.target=load  your own table
        nnfit train -m activation=tanh,relu 'seed=range(8)'          a sweep
        nnfit train resume=DIR                                       finish a stopped run or sweep

      hydra.run.dir=DIR places a run, and hydra.sweep.dir=DIR a sweep; by default, under outputs/.
      Each kind of data has more keys: nnfit train data=table --help. null and auto are chosen for you.
