"""Prediction intervals: conformal quantiles of held-out errors, each in units of its row's scale.

They assume nothing of the errors' shape. An interval has one width, and is symmetric, unless the
held-out rows prove otherwise.
"""

import math
from bisect import bisect_left
from typing import Self

import torch
from torch import Tensor, nn

from nnfit.errors import UserError
from nnfit.evaluation.crossfit import Parts, effective_count
from nnfit.evaluation.error_scale import ErrorScale, fit_scale

LEVEL = 0.9
MOST_LEVELS = 1_000  # that a model stores
FEWEST_FOR_TWO_SIDES = 100  # independent rows: five in each tail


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
        if self.table[0] == [LEVEL] and level != LEVEL:
            raise UserError(
                f"level={level} needs errors that this model did not store: it has only its "
                f"{LEVEL:.0%} interval. Train it again."
            )
        down, up = torch.tensor(_reach(*self.table, level), dtype=torch.float64)
        if self.scale is not None:
            scale = self.scale(predictions, rows)
            down, up = down * scale, up * scale
        return _floored(predictions - down, predictions + up, self.floor)


def checked_level(level: str | float) -> float:
    try:
        if 0 < float(level) < 1:
            return float(level)
    except (TypeError, ValueError):
        pass
    raise UserError(f"level={level} is not allowed. Give a share between 0 and 1, such as 0.95.")


def fit_interval(
    predictions: Tensor, actual: Tensor, rows: Tensor | None, parts: Parts, is_positive: bool
) -> tuple[Interval, Tensor, Tensor]:
    """The interval that held-out `predictions` support, and bounds for those very rows.

    Each row's bounds come from the other parts' errors, so their coverage is a fair one.
    """
    errors = actual - predictions
    scale, scales = fit_scale(errors, predictions, rows, parts)
    scaled = errors / scales
    # A unit's rows may err in one direction, or by one amount.
    worth = min(map(parts.sample.worth, (scaled, scaled.abs() - scaled.abs().mean())))
    tables = _tables(scaled, parts, worth, two_sided=False)
    if worth * len(errors) >= FEWEST_FOR_TWO_SIDES:
        sided = _tables(scaled, parts, worth, two_sided=True)
        costs = [_interval_score(scaled, *_crossed(each, parts)) for each in (tables, sided)]
        if parts.sample.proves(costs[0] - costs[1]):
            tables = sided
    floor = torch.tensor(0 if is_positive else -math.inf, dtype=torch.float64)
    down, up = _crossed(tables, parts) * scales
    bounds = _floored(predictions - down, predictions + up, floor)
    return Interval(*tables[-1], floor, scale), *bounds


def _tables(
    errors: Tensor, parts: Parts, worth: float, two_sided: bool
) -> list[tuple[Tensor, Tensor]]:
    """For each row of `parts.weights`: levels (L,), and the reaches (L, 2) that hold them."""
    sides = torch.stack([-errors, errors]) if two_sided else errors.abs()[None]
    ordered, order = sides.sort(dim=1)
    tables = []
    for weights in parts.weights:
        # A new row takes each place among `count` independent ones with the same chance.
        count = max(worth * effective_count(weights), 1)
        below = weights[order].cumsum(dim=1) / weights.sum()  # (sides, N)
        places = min(int(weights.count_nonzero()), MOST_LEVELS * len(sides))
        shares = torch.arange(1, places + 1, dtype=torch.float64) / places
        ranks = torch.searchsorted(below, (shares - 1e-9).repeat(len(sides), 1))
        levels = 1 - len(sides) * (1 - shares * count / (count + 1))
        reaches = ordered.gather(1, ranks).clamp(min=0).expand(2, -1).T
        tables.append((levels[levels > 0], reaches[levels > 0]))
    return tables


def _reach(levels: list[float], reaches: list[list[float]], level: float) -> list[float]:
    """The first level that is enough. Past the largest error, the tail is taken as exponential."""
    if (place := bisect_left(levels, level - 1e-9)) < len(levels):
        return reaches[place]
    return [reach * math.log1p(-level) / math.log1p(-levels[-1]) for reach in reaches[-1]]


def _crossed(tables: list[tuple[Tensor, Tensor]], parts: Parts) -> Tensor:
    """Each row's reach down and up, by the table that did not see it: (2, N)."""
    reaches = [_reach(levels.tolist(), reaches.tolist(), LEVEL) for levels, reaches in tables]
    return torch.tensor(reaches, dtype=torch.float64)[parts.parts].T


def _interval_score(errors: Tensor, down: Tensor, up: Tensor) -> Tensor:
    """Width, and a fine for each miss. The true quantiles have the lowest mean."""
    missed = (-down - errors).clamp(min=0) + (errors - up).clamp(min=0)
    return down + up + 2 / (1 - LEVEL) * missed


def _floored(lower: Tensor, upper: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """An interval wholly below the floor is an extrapolation past it, and is left as it is."""
    return torch.where((lower < floor) & (upper >= floor), floor, lower), upper
