# Writes csv/version_0/metrics.csv in the run's folder.
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  name: csv
