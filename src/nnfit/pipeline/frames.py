"""`nnfit.fit`: the `data=table` command, on a DataFrame."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from pandas import DataFrame, Series, concat
from pandas.api.types import is_list_like

from nnfit.config.composing import Composed, compose
from nnfit.config.quoting import protected, quote
from nnfit.data import tables
from nnfit.data.dataset import Dataset
from nnfit.engines.logbook import Logbook
from nnfit.errors import UserError
from nnfit.inference.fitted import Fitted
from nnfit.pipeline.plan import Planner
from nnfit.pipeline.results import Result, conclude
from nnfit.pipeline.single import train_one
from nnfit.reports.terminal import run_summary
from nnfit.reports.text import printable

type Targets = str | Sequence[str] | Series | DataFrame | np.ndarray


def fit(
    frame: DataFrame,
    target: Targets,
    overrides: Sequence[str] = (),
    *,
    folder: str | os.PathLike[str] | Literal[False] | None = None,
    quiet: bool = False,
    **settings: object,
) -> Fitted:
    """Train on `frame` and write a run folder, under outputs/ unless `folder` is given.

    `target` names columns of `frame`, or holds the values, as `frame.y` does. `overrides` are as on
    the command line, such as "optimizer.lr=0.01". A key with no dot may also be a keyword, as in
    `model="mlp"`.

    For loops: a `quiet` run under outputs/ draws its report only once its `folder` is asked for,
    and `folder=False` writes nothing at all.
    """
    given = [overrides] if isinstance(overrides, str) else overrides
    typed = [*given, *(f"{key}={value}" for key, value in settings.items())]
    if folder is False:
        record, model, _ = fit_in_memory(frame, target, typed)
        if model is None:
            raise UserError(record.verdict)
        if not quiet:
            print(*map(printable, record.verdict.splitlines()), sep="\n")
        return Fitted(None, model, record)
    composed, default_folder, dataset = _prepared(frame, target, typed)
    place, is_drawn = Path(folder or default_folder).expanduser(), bool(folder) or not quiet
    record, model, _ = train_one(composed, place, dataset, quiet, illustrated=is_drawn)
    if not quiet:
        print(run_summary(record, place))
    if model is None:
        if not is_drawn:
            from nnfit.reports.illustration import illustrate

            illustrate(place, record)
        raise UserError(f"{record.verdict} See {place}.")
    return Fitted(place.absolute(), model, None if is_drawn else record)


def fit_in_memory(frame: DataFrame, target: Targets, overrides: Sequence[str] = ()) -> Result:
    """Train as `fit` does, but print nothing and leave no folder. A diverged run has no model."""
    from nnfit.pipeline.training import train

    composed, _, dataset = _prepared(frame, target, overrides)
    plan = Planner(dataset).plan(composed.config)
    books = [Logbook(ensemble) for ensemble in plan.ensembles]
    with TemporaryDirectory() as scratch:
        train(plan, books, Path(scratch))
    return conclude(plan, books, command="")


def _prepared(
    frame: DataFrame, target: Targets, overrides: Sequence[str]
) -> tuple[Composed, Path, Dataset]:
    if not isinstance(frame, DataFrame):
        raise UserError(f"fit takes a pandas DataFrame, not a {type(frame).__name__}.")
    frame, names = _with_targets(frame, target)
    targets = ",".join(quote(str(name)) for name in names)
    composed, folder = compose(["data=table", f"data.target=[{targets}]", *protected(overrides)])
    return composed, folder, tables.load(composed.config.data, frame)


def _with_targets(frame: DataFrame, target: Any) -> tuple[DataFrame, list]:
    """The frame with the targets among its columns, and their names."""
    if not is_list_like(target):
        return frame, [target]
    is_short = len(target) < min(len(frame), frame.shape[1])
    if not isinstance(target, Series | DataFrame) and is_short:
        return frame, list(target)
    if len(target) != len(frame):
        raise UserError(
            f"target has {len(target):,} values, and the table {len(frame):,} rows. Give a value "
            "for each row, or the name of a column."
        )
    is_labelled = isinstance(target, Series | DataFrame)
    if is_labelled and not target.index.equals(frame.index):
        raise UserError("target's index is not the table's. To match by position, give its values.")
    values = DataFrame(target, frame.index)
    if not is_labelled or getattr(target, "name", "") is None:
        # Values taken from a column, as frame.y.to_numpy() are, go by that column's name.
        values.columns = [
            next(
                (name for name, own in frame.items() if own.equals(column)), f"target{number or ''}"
            )
            for number, column in values.items()
        ]
    # A column of the same name is what the target was made from, and must not stay as an input.
    inputs = frame.drop(columns=values.columns, errors="ignore")
    return concat([inputs, values], axis="columns"), list(values.columns)
