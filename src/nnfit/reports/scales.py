"""Where a value falls along a chart's axis, and which values get a tick."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nnfit.reports.text import MISSING

TICKS = 5
MARGIN = 0.04
LOG_RATIO = 30  # values that differ by less read better on a linear scale
LARGEST = 1e300  # beyond it, the arithmetic here would overflow


@dataclass(frozen=True)
class Axis:
    title: str = ""
    log: bool = False  # allowed, if the values call for it
    names: Sequence[str] = ()  # of the positions 0, 1, ..., which then run downwards


class Scale:
    """An axis fitted to the values that it has to show."""

    def __init__(self, axis: Axis, values: Iterable[float]) -> None:
        shown = [value for value in values if abs(value) < LARGEST] or [0.0]
        low, high = min(shown), max(shown)
        self.names = axis.names
        self.is_log = axis.log and low > 0 and high > LOG_RATIO * low
        if self.is_log:
            low, high = math.log10(low), math.log10(high)
        is_flat = math.isclose(low, high, abs_tol=1 / LARGEST)
        margin = max(abs(low) / 10, low == 0, 1e-30) if is_flat else (high - low) * MARGIN
        self.start, self.stop = low - margin, high + margin
        if self.names:
            self.start, self.stop = len(self.names) - 0.5, -0.5

    def percent(self, value: float) -> float:
        """How far along the axis `value` lies: NaN if it cannot be drawn."""
        if not abs(value) < LARGEST:
            return math.nan
        return self._along(math.log10(value) if self.is_log else value)

    def ticks(self) -> list[tuple[float, str]]:
        """Each tick's percent and label."""
        if self.names:
            return [(self._along(index), name) for index, name in enumerate(self.names)]
        span = self.stop - self.start
        step = _round_step(max(span / TICKS, 1) if self.is_log else span / TICKS)
        multiples = range(math.ceil(self.start / step), math.floor(self.stop / step) + 1)
        places = [multiple * step for multiple in multiples]
        if not self.is_log:
            return [(self._along(place), _label(place)) for place in places]
        if len(places) < 3:
            between = (place + math.log10(3) for place in [places[0] - 1, *places])
            places += [place for place in between if self.start < place < self.stop]
        return [(self._along(place), _label(10**place)) for place in places if place < 308]

    def _along(self, place: float) -> float:
        return 100 * (place - self.start) / (self.stop - self.start)


def rounded(value: float, digits: int = 3) -> str:
    """A figure written as a tick is, with no exponent unless it needs one."""
    return _label(float(f"{value:.{digits}g}")) if math.isfinite(value) else MISSING


def _round_step(rough: float) -> float:
    """The nearest of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(rough))
    return power * min((1, 2, 5, 10), key=lambda factor: abs(math.log(factor * power / rough)))


def _label(value: float) -> str:
    if value == 0 or 1e-4 <= abs(value) < 1e6:
        return f"{value:,.12g}"
    mantissa, exponent = f"{value:.11e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"
