"""Held-out rows in parts, so that what is learned from some of them is judged on the others."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

PARTS = 5


class Parts(NamedTuple):
    """Rows that are tied form a unit, and a unit lies in one part."""

    units: Tensor  # (N,) numbered from 0
    parts: Tensor  # (N,) numbered from 0
    # (P + 1, N): the weights to learn by. Row p leaves out part p, and the last leaves out nothing.
    weights: Tensor

    @classmethod
    def of(cls, units: Tensor, weights: Tensor | None = None) -> Self:
        distinct, units = units.unique(return_inverse=True)
        weights = torch.ones(len(units)).double() if weights is None else weights / weights.mean()
        parts = units % PARTS
        masks = weights * (parts != torch.arange(min(len(distinct), PARTS) + 1)[:, None])
        # A lone unit has no others to learn from.
        return cls(units, parts, masks.where(masks.any(dim=1, keepdim=True), weights))

    def crossed(self, values: Tensor) -> Tensor:
        """(..., P + 1, N) -> (..., N): each row's value from the fit that did not see it."""
        return values[..., self.parts, torch.arange(len(self.parts))]

    def totals(self, values: Tensor) -> Tensor:
        """Weighted sums over each unit: (..., N) -> (..., units)."""
        sums = values.new_zeros(*values.shape[:-1], int(self.units.max()) + 1)
        return sums.index_add_(-1, self.units, values * self.weights[-1])

    def certainty(self, gains: Tensor) -> Tensor:
        """How many standard errors the rows' mean gain lies above zero: (..., N) -> (...)."""
        average = gains @ self.weights[-1] / len(self.units)
        scatter = self.totals(gains - average[..., None]).norm(dim=-1) / len(self.units)
        return (average / scatter).nan_to_num()
