"""Hydra's own grid, without composing every job twice, and with a leaderboard at the end."""

from typing import Any

from hydra._internal.core_plugins import basic_sweeper
from hydra.core.override_parser.overrides_parser import OverridesParser


class GridSweeper(basic_sweeper.BasicSweeper):
    def sweep(self, arguments: list[str]) -> Any:
        from nnfit.sweep.folder import sweeping
        from nnfit.sweep.grid import check_size

        assert self.config is not None and self.launcher and self.hydra_context
        arguments = [*self._parse_config(), *arguments]
        check_size(arguments)
        parser = OverridesParser.create(self.hydra_context.config_loader)
        losses: list[float] = []
        # Hydra's own loop would also rewrite multirun.yaml in place, where a kill can tear it.
        with sweeping(self.config):
            grid = parser.parse_overrides(arguments)
            for batch in self.split_arguments(grid, self.max_batch_size):
                losses += [job.return_value for job in self.launcher.launch(batch, len(losses))]
        return losses
