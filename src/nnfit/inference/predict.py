"""Predictions for a user's rows, beside those rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas import DataFrame
from pandas.api.extensions import ExtensionArray
from torch import Tensor

from nnfit.config import Layout
from nnfit.data.tables.reading import blaming
from nnfit.evaluation.intervals import LEVEL
from nnfit.inference.model import Model
from nnfit.objectives.scores import Answers

CULPRITS, SEPARATOR = "out_of_range_columns", "; "


def predictions(model: Model, path: Path, layout: Layout, level: float) -> Iterator[DataFrame]:
    """The rows of a file or a folder, a piece at a time."""
    for frame in model.encoder.read(path, layout):
        with blaming(path):
            rows = model.encoder.encode(frame)
        yield with_predictions(model, frame, rows, level)


def with_predictions(
    model: Model, frame: DataFrame, rows: Tensor, level: float = LEVEL
) -> DataFrame:
    """`rows` are those of `frame`, encoded."""
    answers = model.answers_for(rows, level=level) if len(frame) else _no_answers(model)
    added = _columns(model, answers) | {"out_of_range": answers.out_of_range.numpy()}
    if model.names_culprits and model.columns[1:]:
        added[CULPRITS] = _culprits(model, rows, answers.out_of_range)
    # A column of the user's that has one of these names keeps its values under another.
    renamed = {name: _unused(f"input_{name}", frame) for name in added if name in frame.columns}
    both = pd.concat([frame.rename(columns=renamed), DataFrame(added, frame.index)], axis="columns")
    both.attrs = frame.attrs
    return both


def _culprits(model: Model, rows: Tensor, flags: Tensor) -> ExtensionArray:
    """For each row, the names of the columns that put it out of range."""
    cells = model.scaler.unfamiliar_cells(rows[flags]).numpy()
    packed = np.packbits(cells, axis=1)  # so that each set of columns is one value
    _, firsts, kinds = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    names = np.array([column.name for column in model.columns], dtype=object)
    texts = pd.array(
        ["", *(SEPARATOR.join(dict.fromkeys(names[cells[first]])) for first in firsts)], dtype="str"
    )
    codes = np.zeros(len(rows), dtype=int)
    codes[flags.numpy()] = kinds + 1
    return texts.take(codes)


def _no_answers(model: Model) -> Answers:
    values = torch.empty(0, model.spec.out_features, dtype=torch.float64)
    return Answers(values, values, values, model.choices(values), torch.empty(0, dtype=torch.bool))


def _columns(model: Model, answers: Answers) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    values, lower, upper, choice, _ = (part.numpy() for part in answers)
    for index, (target, at) in enumerate(zip(model.spec.targets, model.spec.slices, strict=True)):
        if target.classes:
            labels = np.array(target.labels, dtype=object if target.dtype == "str" else None)
            own = {"prediction": labels[choice[:, index]]}
            own |= {f"p_{label}": values[:, at.start + k] for k, label in enumerate(target.classes)}
        else:
            parts = {"prediction": values, "lower": lower, "upper": upper}
            own = {name: part[:, at.start] for name, part in parts.items()}
        suffix = f"_{target.name}" if len(model.spec.targets) > 1 else ""
        columns |= {name + suffix: column for name, column in own.items()}
    return columns


def _unused(name: str, frame: DataFrame) -> str:
    return _unused(f"input_{name}", frame) if name in frame.columns else name
