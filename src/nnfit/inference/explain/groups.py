"""Which columns to explain, and which of them nearly repeat one another."""

import math
from itertools import chain, zip_longest

import torch
from torch import Tensor
from torch.nn import functional as F

from nnfit.inference.explain.probe import Probe

ALIKE = 0.9  # the rank correlation from which two columns count as one


def column_groups(probe: Probe, usual: Tensor, most: int) -> list[list[int]]:
    """Up to `most` groups: each a leader, and the columns that nearly repeat it in `usual` rows."""
    columns = probe.models[0].columns
    places = {column.name: index for index, column in enumerate(columns)}
    sources = torch.tensor([places[column.name] for column in columns])  # one for a text's words
    is_ordered = torch.tensor([len(column.levels) <= 2 for column in columns])
    ranks = _ranks(usual) * is_ordered[:, None]
    least = max(ALIKE, 3 / math.sqrt(len(usual)))  # a few rows are alike by chance
    free = torch.ones(len(columns), dtype=torch.bool)
    groups: list[list[int]] = []
    for leader in range(len(columns)) if len(places) <= most else _by_slope(probe):
        if len(groups) < most and free[leader]:
            free[leader] = False
            is_alike = (ranks @ ranks[leader]).abs() >= least
            is_alike[leader] = True
            partners = (free & torch.isin(sources, sources[is_alike])).nonzero()[:, 0]
            free[partners] = False
            groups.append([leader, *partners.tolist()])
    return groups


def _ranks(x: Tensor) -> Tensor:
    """(N, C) -> (C, N), centred and of length 1, so that a dot product is a rank correlation."""
    filled = x.where(~x.isnan(), x.nanmedian(dim=0)[0]).nan_to_num().T.contiguous()
    ordered = filled.sort(dim=1)[0]
    first, last = (torch.searchsorted(ordered, filled, right=right) for right in (False, True))
    return F.normalize((first + last - len(x)).double(), dim=1)


@torch.enable_grad()
def _by_slope(probe: Probe) -> list[int]:
    """All columns, by how steeply the loss depends on them: one pass, however many they are.

    A category has no slope, so the categories take turns with the numbers.
    """
    x = probe.x.clone().requires_grad_()
    total = probe.losses(probe.predict(x[None])).sum()
    slopes = torch.autograd.grad(total, x)[0] if total.requires_grad else torch.zeros_like(x)
    deviations = (probe.x - probe.x.nanmean(dim=0)).abs().nanmean(dim=0)
    steepest = (slopes.abs().nanmean(dim=0) * deviations).nan_to_num().argsort(descending=True)
    columns = probe.models[0].columns
    numbers = [index for index in steepest.tolist() if columns[index].kind != "category"]
    categories = [index for index, column in enumerate(columns) if column.kind == "category"]
    return [index for index in chain(*zip_longest(numbers, categories)) if index is not None]
