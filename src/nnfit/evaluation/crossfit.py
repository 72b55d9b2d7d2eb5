"""Held-out rows in parts, so that what is learned from some of them is judged on the others."""

import math
from typing import NamedTuple, Self

import torch
from msgspec import Struct
from torch import Tensor

from nnfit.evaluation.gain import student

PARTS = 5


class Estimate(Struct, frozen=True):
    """A mean over rows, and how far to trust it."""

    mean: float
    sd: float  # of one row
    rows: float  # as many independent ones as they are worth

    @property
    def error(self) -> float:
        return self.sd / math.sqrt(self.rows)


class Sample(NamedTuple):
    """Rows as evidence. Those that are tied form a unit, and share their luck."""

    units: Tensor  # (N,) numbered from 0
    weights: Tensor  # (N,) with a mean of 1

    @classmethod
    def of(cls, units: Tensor, weights: Tensor | None = None) -> Self:
        weights = torch.ones(len(units)).double() if weights is None else weights / weights.mean()
        return cls(units.unique(return_inverse=True)[1], weights)

    def worth(self, values: Tensor) -> float:
        """How much of an independent row each is worth: less, if a unit's `values` share a sign."""
        values = values / values.abs().max() * self.weights  # the squares of values may overflow
        alike = self.units.bincount(values).square().sum() / values.square().sum()
        return 1 / max(float(alike.nan_to_num()), 1)

    def estimate(self, values: Tensor) -> Estimate:
        size = float(values.double().abs().max()) or 1.0
        values = values.double() / size
        mean = values @ self.weights / len(values)
        sd = ((values - mean).square() @ self.weights / len(values)).sqrt()
        rows = self.worth(values - mean) * float(effective_count(self.weights))
        return Estimate(float(mean) * size, float(sd) * size, max(rows, 1))

    def proves(self, gains: Tensor) -> bool:
        """Whether the rows' mean gain lies above zero by more than chance."""
        gain = self.estimate(gains)
        return gain.mean > student(max(int(self.units.max()), 1)) * gain.error


class Parts(NamedTuple):
    """A sample that is dealt into parts, a whole unit at a time."""

    sample: Sample
    parts: Tensor  # (N,) numbered from 0
    # (P + 1, N): the weights to learn by. Row p leaves out part p, and the last leaves out nothing.
    weights: Tensor

    @classmethod
    def of(cls, units: Tensor, weights: Tensor | None = None) -> Self:
        sample = Sample.of(units, weights)
        parts = sample.units % PARTS
        masks = sample.weights * (parts != torch.arange(int(parts.max()) + 2)[:, None])
        # A lone unit has no others to learn from.
        return cls(sample, parts, masks.where(masks.any(dim=1, keepdim=True), sample.weights))

    def crossed(self, values: Tensor) -> Tensor:
        """(..., P + 1, N) -> (..., N): each row's value from the fit that did not see it."""
        return values[..., self.parts, torch.arange(len(self.parts))]


def effective_count(weights: Tensor) -> Tensor:
    """How many rows of equal weight would give as steady a mean: (..., N) -> (...)."""
    return weights.sum(dim=-1).square() / weights.square().sum(dim=-1)
