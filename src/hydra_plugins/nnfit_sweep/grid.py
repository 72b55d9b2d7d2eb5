"""Hydra's own grid, without composing every job twice, and with a leaderboard at the end."""

from collections.abc import Sequence
from typing import Any

from hydra._internal.core_plugins import basic_sweeper


class GridSweeper(basic_sweeper.BasicSweeper):
    def sweep(self, arguments: list[str]) -> Any:
        from nnfit.sweep.folder import sweeping
        from nnfit.sweep.grid import check_size

        assert self.config is not None
        check_size([*self._parse_config(), *arguments])
        with sweeping(self.config):
            return super().sweep(arguments)

    def validate_batch_is_legal(self, batch: Sequence[Sequence[str]]) -> None:
        """The launcher composes each job anyway, and a bad one should fail alone."""
