"""What a network may be told of its training rows before it trains.

A network that has a method `fit_(sample)` is handed a `TrainingSample` of its fold, and keeps
what it learns from them, such as quantiles, in buffers. One that has a method `penalty()` has that
number added to its training loss. One that has `parameter_groups()` gives the optimizer those, and
a group's `lr_scale` multiplies the learning rate.
"""

from typing import NamedTuple

from torch import Tensor


class TrainingSample(NamedTuple):
    """Training rows, scaled as the network will meet them."""

    x: Tensor  # (N, D)
    y: Tensor  # (N, len(targets))
    weights: Tensor  # (N,)
    zero: Tensor  # (len(targets),): where each quantity's 0 lies after scaling
    rows: int  # in the whole fold

    def mean(self, values: Tensor) -> Tensor:
        """The weighted mean of (N, ...) values."""
        return values.movedim(0, -1).to(self.weights) @ self.weights / self.weights.sum()
