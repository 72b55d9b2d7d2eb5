"""What the rules may look at, and the few facts about a run that several of them need."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from torch import Tensor

from nnfit.record import History


class Errors(NamedTuple):
    """The run's error beside those of simple models, all in one measure."""

    measure: str
    train: float
    average: float  # of always predicting the average
    line_train: float
    within_reach: float  # the least that a simple model leaves on rows that it has not seen
    reached_by: str
    line_name: str
    val: float | None = None
    line_val: float | None = None
    held_out_rows: int = 0


class Magnitude(NamedTuple):
    """How large the numbers are that the network is given."""

    what: str  # "inputs" or "targets"
    size: float  # the root mean square of the largest column
    spread: float  # the standard deviation of the widest column

    @classmethod
    def of(cls, what: str, columns: Tensor) -> Self:
        """From values of shape (B, D)."""
        size, spread = columns.square().mean(dim=0).sqrt(), columns.std(dim=0, correction=0)
        return cls(what, float(size.max()), float(spread.max()))


class Rarity(NamedTuple):
    """How each class fared."""

    classes: tuple[str, ...]
    rows: list[int]
    found: list[int]


@dataclass(frozen=True)
class Evidence:
    """Only the history is required. A rule whose evidence is missing stays silent."""

    history: History
    diverged_at: int | None = None
    kept_step: int | None = None  # of the weights that were kept, if not the last
    errors: Errors | None = None
    scales: tuple[Magnitude, ...] = ()
    linear_layers: int = 0  # in a row, in a network that has no non-linear activation
    restraint: str | None = None  # a setting that no ordinary fit survives, in words
    rarity: Rarity | None = None
    blended: bool = False  # `errors` are then of a blend, and `history` of one part of it

    @cached_property
    def kept(self) -> int:
        """The place in the history of the weights that were kept."""
        steps = self.history.steps
        return bisect_left(steps, self.kept_step) if self.kept_step else len(steps) - 1

    @property
    def train_curve(self) -> list[float]:
        return self.history.curves["loss/train"]

    @property
    def fall(self) -> float:
        """How far the training loss came down, as a share of its start."""
        start = self.history.initial_loss
        return (start - self.train_curve[self.kept]) / (abs(start) or 1)

    @cached_property
    def lags(self) -> bool:
        """Whether the run fits its own training rows clearly worse than it could."""
        if self.errors is None:
            return self.fall < 0.1
        train, reach, average = self.errors.train, self.errors.within_reach, self.errors.average
        # Where noise dominates, missing half of the little that there is to learn counts too.
        margin = min(0.3 * reach, 0.5 * (average - reach))
        return train - reach > max(margin, 0.04 * average)

    @property
    def has_signal(self) -> bool:
        """Whether anything predicts the target better than its average does."""
        if (errors := self.errors) is None:
            return True
        best = min(errors.within_reach, math.inf if errors.val is None else errors.val)
        return best < 0.95 * errors.average

    @property
    def clearly(self) -> float:
        """The ratio of two held-out losses that is more than chance. Fewer rows need a larger."""
        rows = self.errors.held_out_rows if self.errors else 0
        return 1.1 + 1 / math.sqrt(rows or 100)

    @cached_property
    def best_stop(self) -> tuple[int, float]:
        """The place of the lowest held-out loss, and that loss as a share of the kept one."""
        curve = self.history.curves.get("loss/val", [])[: self.kept + 1]
        known = [at for at, loss in enumerate(curve) if math.isfinite(loss)]
        if self.blended or not known or curve[known[-1]] <= 0:
            return self.kept, 1.0
        best = min(known, key=curve.__getitem__)
        return best, curve[best] / curve[known[-1]]

    @property
    def shortfall(self) -> str:
        """`lags`, in words."""
        if (errors := self.errors) is None:
            start, end = self.history.initial_loss, self.train_curve[self.kept]
            return f"Training loss went from {start:.3g} to {end:.3g}."
        return (
            f"Training {errors.measure} is {errors.train:.3g}, against "
            f"{errors.within_reach:.3g} for the {errors.reached_by}."
        )

    def worst(self, statistic: str) -> tuple[str, float, float] | None:
        """The layer where an activation statistic ends highest, its first value and its last."""
        ends = [
            (name, known[0], known[-1])
            for name, curve in self.history.layers("activations", statistic).items()
            if (known := [value for value in curve[: self.kept + 1] if math.isfinite(value)])
        ]
        return max(ends, key=lambda end: end[2], default=None)
