"""How well a probability ranks one class above the rest, at every threshold at once."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Ranking(NamedTuple):
    """For each distinct probability, from the highest down: the rows at or above it."""

    thresholds: Tensor
    hits: Tensor  # rows of the class
    alarms: Tensor  # rows of other classes

    @classmethod
    def of(cls, probabilities: Tensor, is_class: Tensor, weights: Tensor | None = None) -> Self:
        counts = torch.stack([is_class, ~is_class]).double()  # (2, N)
        if weights is not None:
            probabilities, counts = probabilities[weights > 0], (counts * weights)[:, weights > 0]
        ordered, order = probabilities.sort(descending=True)
        ends = torch.cat([ordered[1:] != ordered[:-1], torch.tensor([True])])  # of runs of ties
        return cls(ordered[ends], *counts[:, order].cumsum(dim=1)[:, ends])

    @property
    def recall(self) -> Tensor:
        return self.hits / self.hits[-1]

    @property
    def precision(self) -> Tensor:
        return self.hits / (self.hits + self.alarms)

    @property
    def alarm_rate(self) -> Tensor:
        return self.alarms / self.alarms[-1]

    @property
    def auc(self) -> float:
        """The area under the ROC curve."""
        return float(torch.trapezoid(_from_zero(self.recall), _from_zero(self.alarm_rate)))

    @property
    def average_precision(self) -> float:
        return float(_from_zero(self.recall).diff() @ self.precision)


def _from_zero(values: Tensor) -> Tensor:
    return torch.cat([values.new_zeros(1), values])
