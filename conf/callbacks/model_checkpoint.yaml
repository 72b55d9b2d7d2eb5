# A Lightning checkpoint of the kept network, beside model.pt.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  filename: last
