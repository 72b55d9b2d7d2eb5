"""Choosing among candidates by held-out error, without flattering the one that is chosen."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import torch
from torch import Tensor

from nnfit.data.folds import Split
from nnfit.objectives.scores import row_losses
from nnfit.spec import Spec

SHARES = 10  # a blend is made in tenths


class Jury(NamedTuple):
    """The held-out rows, as they judge between candidates."""

    targets: Tensor
    spec: Spec
    parts: Tensor  # (N,) the number of each row's part
    votes: Tensor  # (N,) how much each row's error counts

    @classmethod
    def of(cls, split: Split) -> Self:
        dataset, (parts, votes) = split.kept.dataset, split.ballot
        if dataset.rows.weights is not None:
            votes = votes * dataset.rows.weights[split.held_out]
        return cls(dataset.rows.targets[split.held_out], dataset.spec, parts, votes)

    def losses(self, predictions: Tensor) -> Tensor:
        """The summed loss of each part. A prediction that is not a number loses to any that is."""
        losses = row_losses(predictions, self.targets, self.spec).nan_to_num(1e300, 1e300)
        return self.parts.bincount(losses * self.votes)


def select(candidate: Callable[[int], Tensor], count: int, jury: Jury) -> tuple[int, Tensor]:
    """The best of `count` candidates' held-out predictions, and predictions to score it by.

    The best owes some of its lead to luck on these very rows. So each part of them is predicted
    by the candidate that the other parts would have chosen. Of equals, the first is chosen.
    """
    by_part = torch.stack([jury.losses(candidate(index)) for index in range(count)])
    others = 1 - torch.eye(by_part.shape[1], dtype=by_part.dtype)
    chosen = (by_part @ others).argmin(dim=0)[jury.parts]  # (N,)
    predictions = candidate(int(chosen[0])).clone()
    for index in chosen.unique().tolist():
        predictions[chosen == index] = candidate(index)[chosen == index]
    return int(by_part.sum(dim=1).argmin()), predictions


def blend(predictions: list[Tensor], jury: Jury) -> tuple[list[float], Tensor]:
    """A share for each of `predictions`, and the blend's predictions, as `select` gives them."""
    count, stacked = len(predictions), torch.stack(predictions, dim=-1)
    picks = combinations_with_replacement(range(count), SHARES)
    grid = torch.tensor([[pick.count(n) for n in range(count)] for pick in picks]).double() / SHARES
    best, blended = select(lambda n: stacked @ grid[n], len(grid), jury)
    return grid[best].tolist(), blended
