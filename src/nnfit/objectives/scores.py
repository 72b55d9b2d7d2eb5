"""Predictions in the user's units, and how good they are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.objectives.ranking import Ranking
from nnfit.record import Scores, target_key
from nnfit.spec import Spec


class Answers(NamedTuple):
    """All that a model says of some rows."""

    prediction: Tensor  # (B, out_features) float64: values, and class probabilities
    lower: Tensor  # (B, out_features): NaN in a class's columns, and where there is no interval
    upper: Tensor
    choice: Tensor  # (B, len(targets)): the index of the class that is predicted; 0 for a quantity
    out_of_range: Tensor  # (B,) booleans

    def at(self, rows: Tensor) -> Answers:
        return Answers(*(part[rows] for part in self))


def decode(outputs: Tensor, center: Tensor, scale: Tensor, spec: Spec) -> Tensor:
    """Network outputs -> float64 predictions of the same shape: values, and class probabilities.

    `center` and `scale` have an entry per target on their last axis.
    """
    outputs = outputs.double()
    parts = [
        outputs[..., columns].softmax(dim=-1)
        if target.classes
        else outputs[..., columns] * scale[..., index, None] + center[..., index, None]
        for index, (columns, target) in enumerate(zip(spec.slices, spec.targets, strict=True))
    ]
    return torch.cat(parts, dim=-1)


def mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """The weighted mean over the last axis, which runs over rows."""
    values = values.double()
    return values.mean(dim=-1) if weights is None else values @ weights / weights.sum()


def variance(values: Tensor, weights: Tensor | None) -> float:
    shifted = values - values[0]  # so that a constant has exactly none
    return float(mean((shifted - mean(shifted, weights)).square(), weights))


def average_prediction(
    targets: Tensor, spec: Spec, prior: float = 0.0, weights: Tensor | None = None
) -> Tensor:
    """Each target's mean, or its class shares with `prior` rows added to every class: (out,)."""
    means = []
    for target, y in zip(spec.targets, targets.T, strict=True):
        if target.classes:
            counts = y.long().bincount(weights, minlength=target.width).double() + prior
            means.append(counts / counts.sum())
        else:
            means.append(mean(y, weights)[None])
    return torch.cat(means)


def row_losses(
    predictions: Tensor, targets: Tensor, spec: Spec, weights: Tensor | None = None
) -> Tensor:
    """Squared error or log loss: (..., N, out_features), (N, len(targets)) -> (..., N).

    Several targets are averaged, with each squared error as a share of its target's variance.
    `weights` enter that variance alone: the losses are not multiplied by them.
    """
    losses = []
    for columns, target, actual in zip(spec.slices, spec.targets, targets.T, strict=True):
        predicted = predictions[..., columns]
        if target.classes:
            losses.append(_log_losses(predicted, actual.long()))
        else:
            unit = variance(actual, weights) if len(spec.targets) > 1 else 1.0
            losses.append((predicted[..., 0] - actual).square() / (unit or 1.0))
    return sum(losses[1:], losses[0]) / len(losses)


def score(
    predictions: Tensor | Answers,
    targets: Tensor,
    spec: Spec,
    weights: Tensor | None = None,
    positives: Sequence[int | None] = (),
) -> Scores:
    """Every score of `predictions`. `Answers` add the coverage, and bring their own choices.

    `positives` has, for each target, the class that is looked for; see `positive_class`.
    """
    answers = predictions if isinstance(predictions, Answers) else None
    values = predictions.prediction if isinstance(predictions, Answers) else predictions
    each = {}
    for index, (at, target) in enumerate(zip(spec.slices, spec.targets, strict=True)):
        actual, predicted = targets[:, index], values[:, at]
        if target.classes:
            labels = actual.long()
            choices = answers.choice[:, index] if answers else predicted.argmax(dim=1)
            positive = positives[index] if positives else positive_class(labels, target.width)
            each[target_key(target)] = _of_classes(predicted, choices, labels, weights, positive)
        else:
            each[target_key(target)] = _of_values(predicted[:, 0], actual, weights)
            if answers and (inside := covered(answers, at.start, actual)) is not None:
                each[target_key(target)]["coverage"] = float(mean(inside, weights))
    loss = float(mean(row_losses(values, targets, spec, weights), weights))
    if len(each) == 1:
        return {**each.popitem()[1], "loss": loss}
    return {**each, "loss": loss}


def covered(answers: Answers, column: int, actual: Tensor) -> Tensor | None:
    """Whether each actual value lies in its interval, if there are intervals."""
    lower, upper = answers.lower[:, column], answers.upper[:, column]
    return None if lower.isnan().all() else (lower <= actual) & (actual <= upper)


def positive_class(labels: Tensor, classes: int) -> int | None:
    """Of two classes, the one that is looked for: the second, unless the first is the rare one."""
    return int(3 * (labels == 0).sum() >= len(labels)) if classes == 2 else None


def confusion_matrix(
    choices: Tensor, labels: Tensor, classes: int, weights: Tensor | None = None
) -> Tensor:
    """Row counts as [actual, predicted]."""
    cells = labels.long() * classes + choices
    return cells.bincount(weights, minlength=classes**2).view(classes, classes)


def _of_values(predictions: Tensor, actual: Tensor, weights: Tensor | None) -> Scores:
    errors = predictions - actual
    mse, spread = float(mean(errors.square(), weights)), variance(actual, weights)
    scores = {"mse": mse, "rmse": math.sqrt(mse), "mae": float(mean(errors.abs(), weights))}
    return scores | ({"r2": 1 - mse / spread} if spread else {})


def _of_classes(
    probabilities: Tensor,
    choices: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    positive: int | None,
) -> Scores:
    counts = confusion_matrix(choices, labels, probabilities.shape[1], weights).double()
    right, actual, predicted = counts.diag(), counts.sum(dim=1), counts.sum(dim=0)
    present = actual > 0
    scores = {
        "accuracy": float(right.sum() / actual.sum()),
        "majority_rate": float(actual.max() / actual.sum()),
        "balanced_accuracy": float((right / actual)[present].mean()),
        "f1": float((2 * right / (actual + predicted))[present].mean()),
        "log_loss": float(mean(_log_losses(probabilities, labels), weights)),
    }
    if present.sum() < 2 or (positive is not None and not present[positive]):
        return scores  # there is nothing to rank
    # With no one class to look for, each is ranked against the rest, and they count alike.
    ranked = present.nonzero()[:, 0].tolist() if positive is None else [positive]
    rankings = (Ranking.of(probabilities[:, k], labels == k, weights) for k in ranked)
    aucs, precisions = zip(*((r.auc, r.average_precision) for r in rankings), strict=True)
    scores |= {"auc": sum(aucs) / len(ranked), "average_precision": sum(precisions) / len(ranked)}
    if positive is not None:
        scores["precision"] = float((right / predicted)[positive].nan_to_num())
        scores["recall"] = float((right / actual)[positive])
    return scores


def _log_losses(probabilities: Tensor, labels: Tensor) -> Tensor:
    return -probabilities[..., torch.arange(len(labels)), labels].clamp(min=1e-15).log()
