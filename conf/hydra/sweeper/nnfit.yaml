_target_: hydra_plugins.nnfit_sweep.grid.GridSweeper
max_batch_size: null
params: null
