"""Kernel ridge regression on a sample of a table: a quick measure of what a curve could explain.

Without it, a network that has learned nothing from curved data looks like one that was given noise.
"""

from itertools import product

import torch
from torch import Tensor, nn

from nnfit.data.folds import Fold, spread
from nnfit.networks.dense import flattening

FEWEST_ROWS, MOST_ROWS = 30, 400
BANDWIDTHS = (0.05, 0.5, 4.0)  # as shares of the mean squared distance between rows
RIDGES = (1e-3, 1e-2, 0.1, 1.0, 10.0)


def smooth(fold: Fold) -> tuple[Tensor, Tensor] | None:
    """Some of the fold's rows, and a prediction for each from the others. None where there are
    too few, or they are not a table's."""
    dataset, spec = fold.dataset, fold.dataset.spec
    if not spec.inputs.is_light or len(fold.train) < FEWEST_ROWS:
        return None
    rows = spread(fold.train, MOST_ROWS)
    x = nn.Sequential(flattening(spec.inputs)[0])(fold.inputs(rows, torch.float64))
    numbers = x[:, : spec.inputs.numbers]
    numbers.sub_(numbers.mean(dim=0)).div_(_size(numbers))
    columns = zip(spec.targets, dataset.rows.targets[rows].T, strict=True)
    y = torch.cat(
        [(c[:, None] == torch.arange(t.width) if t.classes else c[:, None]) for t, c in columns], 1
    ).double()
    predictions = y.mean(dim=0) + _size(y) * _left_out(x, (y - y.mean(dim=0)) / _size(y))
    for target, at in zip(spec.targets, spec.slices, strict=True):
        if target.classes:
            odds = predictions[:, at].clamp(min=0.02 / target.width)
            predictions[:, at] = odds / odds.sum(dim=1, keepdim=True)
    return rows, predictions


def _left_out(x: Tensor, y: Tensor) -> Tensor:
    """The best leave-one-out predictions, in closed form: (N, D), (N, outputs) -> (N, outputs)."""
    distances = torch.cdist(x, x).square()
    distances /= distances.mean().clamp(min=1e-12)
    spectra = [torch.linalg.eigh((-distances / width).exp()) for width in BANDWIDTHS]
    residuals = []
    for (values, vectors), ridge in product(spectra, RIDGES):
        inverse = 1 / (values + ridge)
        weights = vectors @ (inverse[:, None] * (vectors.T @ y))
        residuals.append(weights / (vectors.square() @ inverse)[:, None])
    return y - min(residuals, key=lambda errors: float(errors.square().sum()))


def _size(columns: Tensor) -> Tensor:
    size = (columns - columns.mean(dim=0)).square().mean(dim=0).sqrt()
    return size.where(size > 0, 1)
