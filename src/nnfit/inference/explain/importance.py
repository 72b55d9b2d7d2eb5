"""Permutation importance: the rise in error when a column's values are shuffled among the rows."""

import math

import torch
from torch import Tensor

from nnfit.evaluation.crossfit import Sample
from nnfit.evaluation.gain import student
from nnfit.inference.explain.probe import Probe
from nnfit.record import Importance

MOST_REPEATS = 10


def importances(
    probe: Probe,
    predictions: Tensor,
    sample: Sample,
    groups: list[list[int]],
    budget: int,
    generator: torch.Generator,
) -> list[tuple[Importance, list[int]]]:
    """Each group with its importance, the largest first. `budget` is in rows to predict."""
    count, model = len(probe.x), probe.models[0]
    repeats = min(max(budget // (len(groups) * count), 1), MOST_REPEATS)
    donors = [_derangement(count, generator) for _ in range(repeats)]
    changes = [(group, probe.x[:, group][donor]) for group in groups for donor in donors]
    before, after = probe.losses(predictions), probe.losses(probe.predict_after(changes))
    rises = after.unflatten(0, (-1, repeats)).mean(dim=1) - before  # (groups, N)
    loss = sample.estimate(before).mean

    def in_users_units(rise: float) -> float:
        is_mse = model.spec.out_features == 1
        return math.sqrt(max(loss + rise, 0)) - math.sqrt(loss) if is_mse else rise

    found = []
    for rise, group in zip(map(sample.estimate, rises), groups, strict=True):
        reach = student(max(round(rise.rows) - 1, 1)) * rise.error
        middle, lower, upper = (in_users_units(rise.mean + shift) for shift in (0, -reach, reach))
        names = list(dict.fromkeys(model.columns[index].name for index in group))
        found.append((Importance(names, middle, lower, upper), group))
    return sorted(found, key=lambda pair: -pair[0].rise)


def _derangement(count: int, generator: torch.Generator) -> Tensor:
    """A random order in which no row stays in its place."""
    order = torch.randperm(count, generator=generator)
    return order.roll(1)[order.argsort()]
