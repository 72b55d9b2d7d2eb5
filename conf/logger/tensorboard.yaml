# What Lightning logs, beside the events that every run writes.
tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  name: lightning
  default_hp_metric: false
