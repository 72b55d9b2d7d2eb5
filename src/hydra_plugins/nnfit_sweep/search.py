"""Searches ranges with Optuna, a stack of trials at a time."""

from typing import Any

from hydra._internal.core_plugins import basic_sweeper


class SearchSweeper(basic_sweeper.BasicSweeper):
    def __init__(self, params: dict[str, str] | None = None, **options: Any) -> None:
        super().__init__(max_batch_size=None, params=params)
        self.options = options  # checked as a nnfit.sweep.search.Budget

    def sweep(self, arguments: list[str]) -> None:
        from nnfit.errors import UserError
        from nnfit.sweep.plugins import checked, require

        require("optuna", extra="search")
        from nnfit.sweep.folder import sweeping
        from nnfit.sweep.search import Budget, Search
        from nnfit.sweep.space import Space

        assert self.config is not None and self.hydra_context is not None
        if (sweep := getattr(self.launcher, "sweep", None)) is None:
            raise UserError("A search needs hydra/launcher=nnfit, slurm or submitit_local.")
        space = Space([*self._parse_config(), *arguments], self.hydra_context.config_loader)
        search = Search(space, checked(self.options, Budget, "hydra.sweeper"), sweep)
        with sweeping(self.config):
            search.run()
