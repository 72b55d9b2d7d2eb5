"""The labelled rows that `evaluate` and `explain` take."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from nnfit.config import Layout
from nnfit.data.folds import spread
from nnfit.data.labelled import Labelled, read_labelled
from nnfit.errors import UserError
from nnfit.evaluation import copies
from nnfit.inference.model import Model
from nnfit.pipeline.lineage import TRAINED_ON, read_trained_on

FEW = 0.02  # of the rows; so many may equal a training row by chance, and hardly move a score


def read_for(model: Model, run: Path, source: Path, given: Mapping[str, str]) -> Labelled:
    """With a note if the model was trained on some of them."""
    layout, weight = Layout.typed(given), given.get("data.weight")
    data = read_labelled(model.encoder.plain, model.spec.targets, source, layout, weight)
    data = replace(data, rows=model.encoder.from_plain(data.rows))
    if data.rows.weights is not None and not data.rows.weights.any():
        raise UserError(f"data.weight={weight} is 0 in every row, which leaves none to score.")
    if not (run / TRAINED_ON).exists() or (trained_on := read_trained_on(run)) is None:
        return data
    rows = spread(torch.arange(len(data.rows)), 500)
    prints = copies.with_targets(
        copies.fingerprints(data.rows.inputs[rows]), data.rows.targets[rows]
    )
    if (share := float(torch.isin(prints, trained_on[1]).double().mean())) <= FEW:
        return data
    note = (
        f"About {share:.0%} of these rows equal ones that {run} was trained on, which flatters it. "
        "Only new rows are a fair test."
    )
    return replace(data, notes=[*data.notes, note])
