_target_: hydra_plugins.nnfit_sweep.local.LocalLauncher
workers: null  # processes; by default one per core
