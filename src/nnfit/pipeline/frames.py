"""`nnfit.fit`: the `data=table` command, on a DataFrame."""

import os
from collections.abc import Sequence
from pathlib import Path

from pandas import DataFrame
from pandas.api.types import is_list_like

from nnfit.config.composing import compose
from nnfit.config.quoting import protected, quote
from nnfit.data import tables
from nnfit.errors import UserError
from nnfit.inference.fitted import Fitted
from nnfit.pipeline.single import train_one
from nnfit.reports.terminal import run_summary


def fit(
    frame: DataFrame,
    target: str | Sequence[str],
    overrides: Sequence[str] = (),
    *,
    folder: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: object,
) -> Fitted:
    """Train on `frame` and write a run folder, under outputs/ unless `folder` is given.

    `overrides` are as on the command line, such as "optimizer.lr=0.01". A key with no dot may also
    be a keyword, as in `model="mlp"`.
    """
    if not isinstance(frame, DataFrame):
        raise UserError(f"fit takes a pandas DataFrame, not a {type(frame).__name__}.")
    names = target if is_list_like(target) else [target]
    targets = ",".join(quote(str(name)) for name in names)
    given = [overrides] if isinstance(overrides, str) else overrides
    typed = protected([*given, *(f"{key}={value}" for key, value in settings.items())])
    composed, default_folder = compose(["data=table", f"data.target=[{targets}]", *typed])
    place = Path(folder or default_folder).expanduser()
    dataset = tables.load(composed.config.data, frame)
    record, model, _ = train_one(composed, place, dataset, quiet)
    if not quiet:
        print(run_summary(record, place))
    if model is None:
        raise UserError(f"{record.verdict} See {place}.")
    return Fitted(place.absolute(), model)
