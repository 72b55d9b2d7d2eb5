"""Prediction intervals: conformal quantiles of held-out errors, each in units of its row's scale.

They assume nothing of the errors' shape. An interval has one width, and is symmetric, unless the
held-out rows prove otherwise.
"""

import math
from bisect import bisect_left
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from nnfit.errors import UserError
from nnfit.evaluation.crossfit import Parts, effective_count
from nnfit.evaluation.error_scale import ErrorScale, fit_scale

LEVEL = 0.9
MOST_LEVELS = 1_000  # that a model stores
FEWEST_FOR_TWO_SIDES = 80  # independent rows to learn from: four in each tail


class Interval(nn.Module):
    """Predictions (B,) and encoded rows (B, ...) -> the lower and the upper bounds, each (B,)."""

    levels: Tensor  # (L,) rising
    reaches: Tensor  # (L, 2): how far each level's interval goes down and up, at a scale of 1
    floor: Tensor  # (): 0 for a target that is never negative, or else minus infinity

    def __init__(
        self, levels: Tensor, reaches: Tensor, floor: Tensor, scale: ErrorScale | None = None
    ) -> None:
        super().__init__()
        for name, values in {"levels": levels, "reaches": reaches, "floor": floor}.items():
            self.register_buffer(name, values)
        self.scale = scale
        # Plain lists, because an exporter cannot look inside a buffer.
        self.table = levels.tolist(), reaches.tolist()

    @classmethod
    def of_half_width(cls, half_width: float) -> Self:
        """As format 1 stored it: one width, for one level."""
        levels, reach, floor = torch.tensor([LEVEL, half_width, -math.inf], dtype=torch.float64)
        return cls(levels[None], reach.expand(1, 2), floor)

    @classmethod
    def of_state(cls, state: dict[str, Tensor]) -> Self:
        inner = {name[6:]: value for name, value in state.items() if name.startswith("scale.")}
        scale = ErrorScale(**inner) if inner else None
        return cls(state["levels"], state["reaches"], state["floor"], scale)

    def forward(
        self, predictions: Tensor, rows: Tensor, level: float = LEVEL
    ) -> tuple[Tensor, Tensor]:
        levels, reaches = self.table
        if levels == [LEVEL] and level != LEVEL:
            raise UserError(
                f"level={level} needs errors that this model did not store: it has only its "
                f"{LEVEL:.0%} interval. Train it again."
            )
        place = min(bisect_left(levels, level - 1e-9), len(levels) - 1)  # the first that is enough
        reach = [side * _stretch(level, levels[-1]) for side in reaches[place]]
        down, up = torch.tensor(reach, dtype=torch.float64)
        if self.scale is not None:
            scale = self.scale(predictions, rows)
            down, up = down * scale, up * scale
        return _floored(predictions - down, predictions + up, self.floor)


def checked_level(level: str | float) -> float:
    try:
        if 0 < float(level) < 1:
            return float(level)
    except TypeError, ValueError:
        pass
    raise UserError(f"level={level} is not allowed. Give a share between 0 and 1, such as 0.95.")


def fit_interval(
    predictions: Tensor, actual: Tensor, rows: Tensor | None, parts: Parts, is_positive: bool
) -> tuple[Interval, Tensor, Tensor]:
    """The interval that held-out `predictions` support, and bounds for those very rows.

    Each row's bounds come from the other parts' errors, so their coverage is a fair one.
    """
    errors = actual - predictions
    scale, scales = fit_scale(errors, predictions, rows, parts, LEVEL)
    scaled = errors / scales
    # A unit's rows may err in one direction, or by one amount.
    worth = min(map(parts.sample.worth, (scaled, scaled.abs() - scaled.abs().mean())))
    ranked = _Ranked.of(scaled.abs()[None], parts, worth)
    reaches = ranked.crossed()
    if worth * effective_count(parts.weights).min() >= FEWEST_FOR_TWO_SIDES:
        sided = _Ranked.of(torch.stack([-scaled, scaled]), parts, worth)
        apart = sided.crossed()
        if parts.sample.proves(_interval_score(scaled, *reaches) - _interval_score(scaled, *apart)):
            ranked, reaches = sided, apart
    floor = torch.tensor(0 if is_positive else -math.inf, dtype=torch.float64)
    down, up = reaches * scales
    bounds = _floored(predictions - down, predictions + up, floor)
    return Interval(*ranked.table(), floor, scale), *bounds


class _Ranked(NamedTuple):
    """Errors in rising order: their sizes, or else each side's, which share the misses."""

    ordered: Tensor  # (S, N)
    below: Tensor  # (S, P + 1, N): the share of weight up to each error, by `parts.weights`
    # (P + 1,): the chance that a new error is not the largest, if each place is as likely.
    limits: Tensor
    parts: Parts

    @classmethod
    def of(cls, sides: Tensor, parts: Parts, worth: float) -> Self:
        ordered, order = sides.clamp(min=0).sort(dim=1)
        below = parts.weights[:, order].transpose(0, 1).cumsum(dim=2)
        counts = (worth * effective_count(parts.weights)).clamp(min=1)
        return cls(ordered, (below / below[..., -1:]).contiguous(), counts / (counts + 1), parts)

    def table(self) -> tuple[Tensor, Tensor]:
        """From all rows: levels (L,), and the reaches (L, 2) that hold them."""
        sides = len(self.ordered)
        places = min(int(self.parts.weights[-1].count_nonzero()), MOST_LEVELS * sides)
        shares = torch.arange(1, places + 1, dtype=torch.float64) / places
        ranks = torch.searchsorted(self.below[:, -1].contiguous(), (shares - 1e-9).repeat(sides, 1))
        levels = 1 - sides * (1 - shares * self.limits[-1])
        return levels[levels > 0], self.ordered.gather(1, ranks).expand(2, -1).T[levels > 0]

    def crossed(self) -> Tensor:
        """Each row's reach down and up at the usual level, by the other parts' errors: (2, N)."""
        sides = len(self.ordered)
        shares = ((1 - (1 - LEVEL) / sides) / self.limits).clamp(max=1) - 1e-9
        ranks = torch.searchsorted(self.below, shares[:, None].repeat(sides, 1, 1))[..., 0]
        stretches = [_stretch(LEVEL, 1 - sides * (1 - limit)) for limit in self.limits.tolist()]
        reaches = self.ordered.gather(1, ranks) * self.limits.new_tensor(stretches)
        return reaches[:, self.parts.parts].expand(2, -1)


def _stretch(level: float, highest: float) -> float:
    """Past the `highest` level that the errors show, their tail is taken as exponential."""
    return max(math.log1p(-level) / math.log1p(-highest), 1)


def _interval_score(errors: Tensor, down: Tensor, up: Tensor) -> Tensor:
    """Width, and a fine for each miss. The true quantiles have the lowest mean."""
    missed = (-down - errors).clamp(min=0) + (errors - up).clamp(min=0)
    return down + up + 2 / (1 - LEVEL) * missed


def _floored(lower: Tensor, upper: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """An interval wholly below the floor is an extrapolation past it, and is left as it is."""
    return torch.where((lower < floor) & (upper >= floor), floor, lower), upper
