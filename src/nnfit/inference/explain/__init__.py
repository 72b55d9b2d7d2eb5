"""Which columns a table's model relies on, and how each moves its prediction.

Columns that nearly repeat one another are treated as one group. Changed apart, they would make rows
that cannot occur, and each could hide behind the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.data.dataset import Rows
from nnfit.data.folds import Split, spread
from nnfit.errors import UserError
from nnfit.evaluation.crossfit import Sample
from nnfit.inference.explain.effects import effects
from nnfit.inference.explain.groups import column_groups
from nnfit.inference.explain.importance import importances
from nnfit.inference.explain.probe import Probe
from nnfit.inference.model import Model, Part
from nnfit.objectives.scores import mean
from nnfit.recipe import Architecture
from nnfit.record import Explanation

MOST_EFFECTS = 6
FEWEST_ROWS = 100  # to shuffle a group among, however many groups there are
USUAL_ROWS = 2_000  # that show which values occur, and which columns go together


class Effort(NamedTuple):
    shuffled: int  # rows to predict for the importances, all groups together
    groups: int  # to shuffle, the most promising first
    points: int  # of an effect curve
    background: int  # rows that each point is a mean of


def explain(model: Model, rows: Rows) -> Explanation:
    """From rows that `model` has not trained on."""
    everything = torch.arange(len(rows))
    effort = Effort(shuffled=200_000, groups=len(model.columns), points=40, background=200)
    listing = torch.stack([everything, torch.zeros_like(everything), everything])
    return _explain(model, [model], rows, listing, effort)


def explain_held_out(
    model: Model, split: Split, design: Architecture, weights: Sequence[dict[str, Tensor]]
) -> Explanation | None:
    """For a run's report. Each held-out row goes to its own fold's network, which `weights` give.

    The kept model has seen those rows, and would credit a column for noise that it has memorised.
    """
    if not weights or model.encoder.lone_input or not model.columns or len(split.held_out) < 2:
        return None
    rows, targets = split.kept.dataset.rows, model.spec.targets
    models = [
        Model(model.encoder, targets, fold.scaler, fold.target_scaling, [Part(design, 1.0, own)])
        for fold, own in zip(split.folds, weights, strict=True)
    ]
    sizes = torch.tensor([len(fold.val) for fold in split.folds])
    owners = torch.arange(len(sizes)).repeat_interleave(sizes)
    # Training passes each row through many networks many times, so this stays a small share of it.
    effort = Effort(min(max(6 * len(rows), 4_000), 40_000), groups=32, points=16, background=24)
    return _explain(model, models, rows, torch.stack([split.held_out, owners, split.units]), effort)


def _explain(
    model: Model, models: Sequence[Model], rows: Rows, listing: Tensor, effort: Effort
) -> Explanation:
    """`listing` is (3, N): a number in `rows`, a rising position in `models`, and a unit."""
    names = {column.name for column in model.columns}  # the words of a text share one
    spec, generator = model.spec, torch.Generator().manual_seed(0)
    listing = listing if rows.weights is None else listing[:, rows.weights[listing[0]] > 0]
    if listing.shape[1] < 2:
        raise UserError("Two rows or more are needed to shuffle a column among.")
    wanted = max(effort.shuffled // min(len(names), effort.groups), FEWEST_ROWS)
    chosen = torch.randperm(listing.shape[1], generator=generator)[:wanted].sort()[0]
    numbers, owners, units = listing[:, chosen]
    sample = Sample.of(units, None if rows.weights is None else rows.weights[numbers])
    probe = Probe(rows.inputs[numbers], rows.targets[numbers], models, owners)
    usual = rows.inputs[torch.randperm(len(rows), generator=generator)[:USUAL_ROWS]]

    groups = column_groups(probe, usual, effort.groups)
    predictions = probe.predict(probe.x[None])[0]
    ranked = importances(probe, predictions, sample, groups, effort.shuffled, generator)
    background = probe.at(spread(torch.arange(len(numbers)), effort.background))
    average = mean(predictions.T, sample.weights)
    curves = [
        effect
        for importance, group in ranked[:MOST_EFFECTS]
        if importance.rise > 0
        for effect in effects(model, background, usual, group, average, effort.points)
    ]
    return Explanation(
        measure="RMSE" if spec.out_features == 1 else "loss" if spec.targets[1:] else "log loss",
        rows=len(numbers),
        importances=[importance for importance, _ in ranked],
        effects=curves,
        unmeasured=len(names) - sum(len(importance.columns) for importance, _ in ranked),
    )
