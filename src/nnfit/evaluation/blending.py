"""Choosing among candidates by held-out error, without flattering the one that is chosen."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from nnfit.objectives.scores import row_losses
from nnfit.spec import Spec

Ballot = tuple[Tensor, Tensor]  # for each row: the number of its part, and whether it has a vote

SHARES = 10  # a blend is made in tenths


def select(
    candidate: Callable[[int], Tensor], count: int, targets: Tensor, spec: Spec, ballot: Ballot
) -> tuple[int, Tensor]:
    """The best of `count` candidates' held-out predictions, and predictions to score it by.

    The best owes some of its lead to luck on these very rows. So each part of them is predicted
    by the candidate that the other parts would have chosen.
    """
    parts, votes = ballot
    by_part = torch.zeros(count, int(parts.max()) + 1, dtype=torch.float64)
    for index, totals in enumerate(by_part):
        totals.index_add_(0, parts, row_losses(candidate(index), targets, spec) * votes)
    overall = by_part.sum(dim=1)
    chosen = (overall[:, None] - by_part).argmin(dim=0)[parts]  # (N,)
    predictions = candidate(int(chosen[0])).clone()
    for index in chosen.unique().tolist():
        predictions[chosen == index] = candidate(index)[chosen == index]
    return int(overall.argmin()), predictions


def blend(
    predictions: list[Tensor], targets: Tensor, spec: Spec, ballot: Ballot
) -> tuple[list[float], Tensor]:
    """A share for each of `predictions`, and the blend's predictions, as `select` gives them."""
    count, stacked = len(predictions), torch.stack(predictions, dim=-1)
    picks = combinations_with_replacement(range(count), SHARES)
    grid = torch.tensor([[pick.count(n) for n in range(count)] for pick in picks]).double() / SHARES
    best, blended = select(lambda n: stacked @ grid[n], len(grid), targets, spec, ballot)
    return grid[best].tolist(), blended
