"""Trains a sweep's jobs in stacks, on workers that submitit starts."""

from pathlib import Path
from typing import Any

from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from hydra_plugins.nnfit_sweep import local


class ClusterLauncher(local.LocalLauncher):
    def __init__(self, **options: Any) -> None:
        self.options = options  # checked as a nnfit.sweep.queues.Request

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        from nnfit.sweep.plugins import checked, require

        require("submitit", extra="slurm")
        from nnfit.sweep.cluster import Cluster
        from nnfit.sweep.launching import Sweep
        from nnfit.sweep.queues import Request

        request = checked(self.options, Request, "hydra.launcher")
        cluster = Cluster(request, Path(config.hydra.sweep.dir))
        self.sweep = Sweep(hydra_context, task_function, config, cluster)
