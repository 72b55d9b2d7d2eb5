"""A finished run, as Python users hold it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from nnfit.errors import UserError
from nnfit.evaluation.intervals import LEVEL
from nnfit.inference.model import Model
from nnfit.record import Record
from nnfit.runs.folder import read_metrics

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Fitted:
    place: Path | None
    model: Model = field(repr=False)
    undrawn: Record | None = field(default=None, repr=False)  # of a run that has no report yet

    @cached_property
    def folder(self) -> Path:
        """The run's folder, with its report."""
        if self.place is None:
            raise UserError("This model was fitted with folder=False, and so has no folder.")
        if self.undrawn:
            from nnfit.reports.illustration import illustrate

            illustrate(self.place, self.undrawn)
        return self.place

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json."""
        record = self.undrawn
        return msgspec.to_builtins(record.metrics if record else read_metrics(self.folder))

    def predict(self, frame: DataFrame, level: float = LEVEL) -> DataFrame:
        """A copy of `frame` with the columns that `nnfit predict` adds."""
        if not hasattr(frame, "columns"):
            raise UserError(f"predict takes a pandas DataFrame, not a {type(frame).__name__}.")
        return self.model.predict(frame, level)


def load(run: str | os.PathLike[str], source: str | Sequence[str] | None = None) -> Fitted:
    """Open a run's folder. No code runs, except the user's classes that `source` names."""
    path = Path(run).expanduser().absolute()
    named = source if source is None or isinstance(source, str) else ",".join(source)
    return Fitted(path.parent if path.is_file() else path, Model.load(path, named))
