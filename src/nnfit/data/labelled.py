"""New rows with their true targets, read in the terms of a fitted model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas import DataFrame
from torch import Tensor

from nnfit import config
from nnfit.data.dataset import Encoder, Rows
from nnfit.data.images.loading import ImageEncoder, class_folders, labelled
from nnfit.data.tables import encode_targets
from nnfit.data.tables.grouping import row_dates, row_weights
from nnfit.data.tables.reading import blaming
from nnfit.errors import UserError
from nnfit.spec import Target


@dataclass(frozen=True)
class Labelled:
    frame: DataFrame  # the rows that have a target, as the file has them, by line number
    rows: Rows
    dates: dict[str, Tensor] = field(default_factory=dict)  # as in `Dataset`
    notes: list[str] = field(default_factory=list)


def read_labelled(
    encoder: Encoder,
    targets: tuple[Target, ...],
    path: Path,
    layout: config.data.Layout | None = None,
    weight: config.Column | None = None,
) -> Labelled:
    """The rows of a table, or the images in a folder per class."""
    if isinstance(encoder, ImageEncoder):
        paths, labels = labelled(class_folders(path, "input"), targets[0].classes)
        return Labelled(DataFrame({"path": map(str, paths)}), Rows(encoder.files(paths), labels))
    options = config.Data("table", weight=weight)
    reader: Any = encoder
    frame = pd.concat(reader.read(path))
    with blaming(path):
        answers = encode_targets(frame, targets, options)
        if not (keep := np.isfinite(answers).all(axis=1)).any():
            raise UserError("It has no rows with a target.")
        frame, answered = frame[keep], torch.from_numpy(answers[keep])
        rows = Rows(encoder.encode(frame), answered, row_weights(frame, options))
        return Labelled(frame, rows, row_dates(frame, options))
