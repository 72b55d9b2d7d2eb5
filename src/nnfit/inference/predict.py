"""Predictions for a user's rows, beside those rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import torch
from pandas import DataFrame
from torch import Tensor

from nnfit.data.tables.reading import blaming
from nnfit.inference.model import Model
from nnfit.runs.files import replacing

# A cell that a spreadsheet would run as a formula. A signed number is not one.
FORMULA = r"^(?:[=@\t\r]|[+-].*[^\d\s.,:eE%+-])"


def predictions(model: Model, path: Path) -> Iterator[DataFrame]:
    """The rows of a file or a folder, a piece at a time."""
    for frame in model.encoder.read(path):
        with blaming(path):
            predicted = model.predict(frame)
        yield predicted


def with_predictions(model: Model, frame: DataFrame, rows: Tensor) -> DataFrame:
    """`rows` are those of `frame`, encoded."""
    values = model.apply_to(rows) if len(frame) else torch.empty(0, model.spec.out_features)
    added = _columns(model, values) | {"out_of_range": model.scaler.unfamiliar(rows).numpy()}
    # A column of the user's that has one of these names keeps its values under another.
    renamed = {name: _unused(f"input_{name}", frame) for name in added if name in frame.columns}
    return pd.concat([frame.rename(columns=renamed), DataFrame(added, frame.index)], axis="columns")


def write_csv(frames: Iterable[DataFrame], path: Path) -> tuple[int, int]:
    """Write the frames one under another, and count their rows and the flagged ones."""
    rows = flagged = 0
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        for number, frame in enumerate(frames):
            names = _as_text(pa.array(map(str, frame.columns))).to_pylist()
            table = pa.table([_cells(cells) for _, cells in frame.items()], names)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not number))
            rows, flagged = rows + len(frame), flagged + int(frame["out_of_range"].sum())
    return rows, flagged


def _columns(model: Model, predictions: Tensor) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for target, at, half in zip(
        model.spec.targets, model.spec.slices, model.half_widths, strict=True
    ):
        values = predictions[:, at].numpy()
        if target.classes:
            own = {"prediction": np.array(target.classes, dtype=object)[values.argmax(axis=1)]}
            own |= {f"p_{label}": values[:, index] for index, label in enumerate(target.classes)}
        else:
            value, reach = values[:, 0], np.nan if half is None else half
            own = {"prediction": value, "lower": value - reach, "upper": value + reach}
        suffix = f"_{target.name}" if len(model.spec.targets) > 1 else ""
        columns |= {name + suffix: column for name, column in own.items()}
    return columns


def _unused(name: str, frame: DataFrame) -> str:
    return _unused(f"input_{name}", frame) if name in frame.columns else name


def _cells(cells: pd.Series) -> pa.Array:
    if cells.dtype.kind in "iuf":
        return pa.array(cells, from_pandas=True)
    return _as_text(pa.array(cells.astype("str"), pa.large_string(), from_pandas=True))


def _as_text(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before what would be a formula."""
    return pc.replace_substring_regex(cells, f"({FORMULA})", r"'\1", max_replacements=1)
