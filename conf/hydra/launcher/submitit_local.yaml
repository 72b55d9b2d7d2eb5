# The Slurm launcher's workers as processes of this machine, to try a sweep before it queues.
_target_: hydra_plugins.nnfit_sweep.cluster.ClusterLauncher
cluster: local
workers: 2
retries: 3
timeout_min: 1440
cpus_per_task: 1
gpus_per_node: null
