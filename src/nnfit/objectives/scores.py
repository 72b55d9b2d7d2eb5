"""Predictions in the user's units, and how good they are."""

import math

import torch
from torch import Tensor

from nnfit.record import Scores
from nnfit.spec import Spec

COVERAGE = 0.9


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


def average_prediction(targets: Tensor, spec: Spec, prior: float = 0.0) -> Tensor:
    """Each target's mean, or its class shares with `prior` rows added to every class: (out,)."""
    means = [
        (y.long().bincount(minlength=t.width).double() + prior) / (len(y) + prior * t.width)
        if t.classes
        else y.mean()[None]
        for t, y in zip(spec.targets, targets.T, strict=True)
    ]
    return torch.cat(means)


def row_losses(predictions: Tensor, targets: Tensor, spec: Spec) -> Tensor:
    """Squared error or log loss: (..., N, out_features), (N, len(targets)) -> (..., N).

    Several targets are averaged, with each squared error as a share of its target's variance.
    """
    losses = []
    for columns, target, actual in zip(spec.slices, spec.targets, targets.T, strict=True):
        predicted = predictions[..., columns]
        if target.classes:
            right = predicted[..., torch.arange(len(actual)), actual.long()]
            losses.append(-right.clamp(min=1e-15).log())
        else:
            unit = float(actual.var(correction=0)) if len(spec.targets) > 1 else 1.0
            losses.append((predicted[..., 0] - actual).square() / (unit or 1.0))
    return sum(losses[1:], losses[0]) / len(losses)


def score(predictions: Tensor, targets: Tensor, spec: Spec) -> Scores:
    loss = float(row_losses(predictions, targets, spec).mean())
    each = {
        target.name: (_of_classes if target.classes else _of_values)(
            predictions[:, columns], actual
        )
        for columns, target, actual in zip(spec.slices, spec.targets, targets.T, strict=True)
    }
    if len(each) == 1:
        return {**each.popitem()[1], "loss": loss}
    if "loss" in each:
        each["loss (target)"] = each.pop("loss")
    return {**each, "loss": loss}


def confusion(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Row counts as [actual, predicted]."""
    classes = probabilities.shape[1]
    cells = labels.long() * classes + probabilities.argmax(dim=1)
    return cells.bincount(minlength=classes**2).view(classes, classes)


def half_widths(predictions: Tensor, targets: Tensor, spec: Spec) -> list[float | None]:
    """For each quantity, the distance from a prediction that holds 90% of new values.

    It is the conformal quantile of held-out errors, which assumes nothing of their shape.
    """
    rank = min(math.ceil((len(targets) + 1) * COVERAGE), len(targets))
    return [
        None if target.classes else float((predictions[:, at.start] - y).abs().kthvalue(rank)[0])
        for at, target, y in zip(spec.slices, spec.targets, targets.T, strict=True)
    ]


def _of_values(predictions: Tensor, actual: Tensor) -> Scores:
    errors = predictions[:, 0] - actual
    mse, variance = float(errors.square().mean()), float(actual.var(correction=0))
    scores = {"mse": mse, "rmse": math.sqrt(mse), "mae": float(errors.abs().mean())}
    return scores | ({"r2": 1 - mse / variance} if variance else {})


def _of_classes(probabilities: Tensor, labels: Tensor) -> Scores:
    counts = confusion(probabilities, labels).double()
    right, actual, predicted = counts.diag(), counts.sum(dim=1), counts.sum(dim=0)
    present = actual > 0
    given = probabilities[torch.arange(len(labels)), labels.long()]
    return {
        "accuracy": float(right.sum() / len(labels)),
        "balanced_accuracy": float((right / actual)[present].mean()),
        "f1": float((2 * right / (actual + predicted))[present].mean()),
        "log_loss": float(-given.clamp(min=1e-15).log().mean()),
    }
