_target_: hydra_plugins.nnfit_sweep.search.SearchSweeper
n_trials: 100
batch_size: 40  # trials that are asked for together and train side by side
seed: 0  # of the sampler
params: null
