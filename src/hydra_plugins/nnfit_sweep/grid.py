"""Hydra's own grid, without composing every job twice, and with a leaderboard at the end."""

from collections.abc import Callable
from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class GridSweeper(Sweeper):
    config: DictConfig
    hydra_context: HydraContext
    launcher: Launcher

    def __init__(self, max_batch_size: int | None = None, params: dict | None = None) -> None:
        self.max_batch_size = max_batch_size
        self.params = [f"{key}={value}" for key, value in (params or {}).items()]

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.config, self.hydra_context = config, hydra_context
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> Any:
        from nnfit.errors import RunFailed
        from nnfit.sweep.folder import sweeping

        launch_all = self.prepare([*self.params, *arguments])
        try:
            with sweeping(self.config):
                return launch_all()
        except RunFailed:  # the sweep has ended all the same, which Hydra would tell no callback
            name = self.config.hydra.job.config_name
            self.hydra_context.callbacks.on_multirun_end(config=self.config, config_name=name)
            raise

    def prepare(self, arguments: list[str]) -> Callable[[], Any]:
        """Check the arguments, and return what trains their jobs."""
        from nnfit.sweep.grid import launch_grid, lay_out

        jobs = lay_out(arguments, self.hydra_context.config_loader)
        return lambda: launch_grid(jobs, self.launcher, self.max_batch_size)
