"""Partial dependence: the mean prediction with a column set to each of its usual values."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nnfit.inference.explain.probe import Probe
from nnfit.inference.model import Model
from nnfit.record import Effect

MOST_LEVELS = 12


def effects(
    model: Model, background: Probe, usual: Tensor, group: list[int], average: Tensor, points: int
) -> Iterator[Effect]:
    """The effect of the group's leader on each target, level with the `average` prediction."""
    column = model.columns[group[0]]
    known = usual[:, group]
    known = known[known[:, 0] > 0 if column.levels else known[:, 0].isfinite()]  # 0: unseen
    known = known[known[:, 0].argsort()]
    if not len(known) or known[0, 0] == known[-1, 0]:
        return  # there is one value, or the leader is a word of a text, which has none but 1
    values, shares = _grid(known[:, 0], None if column.levels else points)
    changes = [(group, _near(value, known, len(background.x), points)) for value in values]
    curves = background.predict_after(changes)  # (points, rows, out_features)
    # Each row's curve is taken about its own mean, so that few rows give the shape and the level.
    curves += average - torch.einsum("p,pro->ro", shares, curves)
    means, (lower, upper) = (
        curves.mean(dim=1),
        curves.quantile(curves.new_tensor([0.1, 0.9]), dim=1),
    )
    for target, at, threshold in zip(
        model.spec.targets, model.spec.slices, model.thresholds, strict=True
    ):
        # Among many classes, the one that moves most.
        label = threshold.label if threshold else int(means[:, at].std(dim=0).argmax())
        output = f"p({target.name}={target.classes[label]})" if target.classes else target.name
        ends = (0, 1) if target.classes else (-torch.inf, torch.inf)
        y, low, high = (y[:, at.start + label].clamp(*ends).tolist() for y in (means, lower, upper))
        labels = [column.spelled(value) for value in values.tolist()]
        yield Effect(column.name, column.kind, output, values.tolist(), labels, y, low, high)


def _grid(ordered: Tensor, points: int | None) -> tuple[Tensor, Tensor]:
    """Values to try, and the share of rows that each stands for: quantiles, or common values."""
    values, counts = ordered.unique_consecutive(return_counts=True)
    if points is None:
        common = counts.topk(min(MOST_LEVELS, len(counts)))[1].sort()[0]
        values, counts = values[common], counts[common]
    elif len(values) > points:
        # Quantiles of a column that is mostly one value would show nothing else.
        ordered = values if counts.max() > len(ordered) / 2 else ordered
        middles = ((torch.arange(points) + 0.5) * len(ordered) / points).long()
        grid = ordered[middles].unique()
        nearest = torch.bucketize(values, (grid[1:] + grid[:-1]) / 2)
        values, counts = grid, nearest.bincount(counts.double(), minlength=len(grid))
    return values, counts.double() / counts.sum()


def _near(value: Tensor, known: Tensor, count: int, points: int) -> Tensor:
    """`count` rows of a group whose leader has `value`. The rest come from rows near it."""
    leaders, reach = known[:, 0].contiguous(), len(known) // (2 * points)
    first, last = (int(torch.searchsorted(leaders, value, right=right)) for right in (False, True))
    margin = max(reach - (last - first) // 2, 0)
    places = torch.linspace(first - margin, last - 1 + margin, count).round().long()
    rows = known[places.clamp(0, len(known) - 1)]
    rows[:, 0] = value
    return rows
