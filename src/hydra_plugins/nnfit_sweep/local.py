"""Trains a sweep's jobs in stacks, on this machine's cores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from nnfit.sweep.launching import Executor


class LocalLauncher(Launcher):
    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        from nnfit.sweep.launching import Sweep

        self.sweep = Sweep(hydra_context, task_function, config, self.executor())

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        return self.sweep.launch(job_overrides, initial_job_idx)

    def executor(self) -> Executor:
        from nnfit.sweep.local import Cores

        return Cores(self.workers)
