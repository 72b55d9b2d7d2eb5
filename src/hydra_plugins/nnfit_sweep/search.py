"""Searches ranges with Optuna, a stack of trials at a time."""

from collections.abc import Callable
from typing import Any

from hydra_plugins.nnfit_sweep import grid


class SearchSweeper(grid.GridSweeper):
    def __init__(self, params: dict[str, str] | None = None, **options: Any) -> None:
        super().__init__(params=params)
        self.options = options  # checked as a nnfit.sweep.search.Budget

    def prepare(self, arguments: list[str]) -> Callable[[], Any]:
        from nnfit.errors import UserError
        from nnfit.sweep.plugins import checked, require

        require("optuna", extra="search")
        from nnfit.sweep.search import Budget, Search
        from nnfit.sweep.space import Space

        if (sweep := getattr(self.launcher, "sweep", None)) is None:
            raise UserError("A search needs hydra/launcher=nnfit, slurm or submitit_local.")
        space = Space(arguments, self.hydra_context.config_loader)
        return Search(space, checked(self.options, Budget, "hydra.sweeper"), sweep).run
