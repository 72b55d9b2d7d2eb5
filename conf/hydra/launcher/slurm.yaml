_target_: hydra_plugins.nnfit_sweep.cluster.ClusterLauncher
cluster: slurm
workers: 8  # Slurm jobs at a time
retries: 3  # for a lost worker; the count starts again whenever it finishes a stack
# What each worker asks for. `null` leaves it to the cluster.
timeout_min: 60
cpus_per_task: 1
gpus_per_node: null
mem_gb: null
partition: null
account: null
qos: null
constraint: null
