"""Repeated readings at a few set points, as a calibration takes them."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.data.dataset import Dataset

POINTS = range(3, 101)
MOST_BY_INPUTS = 30  # more levels of an input are more likely its rounding
SEPARATION = 4.0  # the least gap between two levels, over the widest level's own range


class SetPoints(NamedTuple):
    point: Tensor  # (N,) each row's
    is_end: Tensor  # (N,) holding such a row's point out would ask for an extrapolation


def find_set_points(dataset: Dataset) -> SetPoints | None:
    """Either all numeric inputs, or a target that some input follows, take only a few levels."""
    numbers = dataset.numbers(torch.arange(len(dataset.rows)))
    inputs = [column for column in numbers.values() if column.isfinite().all()]
    quantities = zip(dataset.targets, dataset.rows.targets.T, strict=True)
    y = next((values for target, values in quantities if not target.classes), None)
    if y is None or not inputs:
        return None
    levels = _of_target(inputs, y) or _of_inputs(inputs, y)
    if not levels:
        return None
    point = torch.stack(levels, dim=1).unique(dim=0, return_inverse=True)[1]
    is_end = torch.zeros(len(y), dtype=torch.bool)
    for level in levels:
        for end in (level == 0, level == level.max()):
            is_end |= end & (len(point[end].unique()) == 1)
    return None if is_end.all() else SetPoints(point, is_end)


def _of_target(inputs: list[Tensor], y: Tensor) -> list[Tensor]:
    """The reference's levels, if a reading stays well within the step between two of them. A score
    that merely rounds a reading spreads it over the whole step, with an SD of 0.29 steps."""
    for level in _levelings(y):
        for x in inputs if level.max() + 1 in POINTS else ():
            steps = _means(x, level).diff()
            is_monotonic = (steps > 0).all() or (steps < 0).all()
            if is_monotonic and _variance_within(x, level).sqrt() < 0.2 * steps.abs().median():
                return [_finest(y, x, level)]
    return []


def _of_inputs(inputs: list[Tensor], y: Tensor) -> list[Tensor]:
    """Each input's levels, if together they make a few points that explain most of the target."""
    levels = []
    for x in inputs:
        if (coarsest := next(_levelings(x), None)) is None:
            return []
        # With several inputs, the others' effects would hide what a finer level tells.
        levels.append(_finest(x, y, coarsest) if len(inputs) == 1 else [*_levelings(x)][-1])
    points, point = torch.stack(levels, dim=1).unique(dim=0, return_inverse=True)
    if not POINTS[0] <= len(points) <= min(MOST_BY_INPUTS, len(y) / 2):
        return []
    unexplained = _variance_within(y, point) / y.var()
    # Nothing lies between counts such as 1, 2 and 3, unless the target is as exact as a reading.
    if all(bool((x.unique().diff() == 1).all()) for x in inputs):
        return levels if len(inputs) == 1 and unexplained < 0.01 else []
    return levels if unexplained < 0.5 else []


def _levelings(values: Tensor) -> Iterator[Tensor]:
    """Each way to cut the values at wide gaps into few levels that repeat, the coarsest first."""
    distinct = values.unique()
    gaps, after = distinct.diff().topk(min(POINTS[-1], len(values) // 2, len(distinct)) - 1)
    for count in range(1, len(gaps) + 1):
        cuts = after[:count].sort().values
        lows = torch.cat([distinct[:1], distinct[cuts + 1]])
        highs = torch.cat([distinct[cuts], distinct[-1:]])
        if gaps[count - 1] > SEPARATION * (highs - lows).max():
            level = torch.bucketize(values.contiguous(), highs)
            if (level.bincount() > 1).float().mean() > 0.5:
                yield level


def _finest(values: Tensor, other: Tensor, level: Tensor) -> Tensor:
    """Finer levels are set points if they tell more of the other column, and else only noise."""
    for finer in _levelings(values):
        if _variance_within(other, finer) < 0.5 * _variance_within(other, level):
            level = finer
    return level


def _means(values: Tensor, level: Tensor) -> Tensor:
    return level.bincount(values.contiguous()) / level.bincount()


def _variance_within(values: Tensor, level: Tensor) -> Tensor:
    squares = (values - _means(values, level)[level]).square().sum()
    return squares / (len(values) - level.max() - 1)
