"""Numbers such as -200 or 9999 that stand for a gap.

A code has to look like one and lie apart: at an end of the column, across a gap that the spacing of
the other values does not explain. A floor at zero or a cap has neighbours, so it is never taken.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnfit import config
from nnfit.data.tables.cells import Floats
from nnfit.data.tables.layout import listing, several

_LOOKS = re.compile(
    r"-[19]|-[1-9]00+|-?99+(\.9+)?|-999\.25|-?(777+|888+)|-?3276[78]|65535|-?214748364[78]"
    r"|-?[\d.]+e\+3\d"
)


@dataclass(frozen=True)
class Missing:
    """What stands for a gap in one table, beyond the usual spellings."""

    words: tuple[str, ...] = ()
    codes: frozenset[float] = frozenset()
    detect: bool = True

    @classmethod
    def of(cls, options: config.Data) -> Self:
        words = tuple(map(str, several(options.missing)))
        numbers = [word for word in words if re.fullmatch(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", word)]
        return cls(words, frozenset(map(float, numbers)), detect=options.missing is None)

    def learning(self, columns: Collection[Floats]) -> "Missing":
        """With the codes that are plain in any column, since a table tends to use one for all."""
        found = {code for values in columns for code in self.codes_for(values)}
        return Missing(self.words, self.codes | found, self.detect)

    def codes_for(self, values: Floats) -> tuple[float, ...]:
        """The codes that mean a gap in this column, whether or not it holds them."""
        if not self.detect:
            return tuple(sorted(self.codes))
        codes: list[float] = []
        while end := next((end for end in _ends(values) if self._accepts(end)), None):
            codes.append(end.value)
            values = values[values != end.value]
        absent = self.codes - set(codes)
        ends = (_End.of(code, values) for code in absent)
        codes += [end.value for end in ends if end and end.is_apart]
        return tuple(sorted(codes))

    def mask_(self, columns: dict[str, Floats]) -> tuple[dict[str, tuple[float, ...]], list[str]]:
        """Turn codes into NaN. Returns each column's codes, and notes on what was assumed."""
        codes = {name: self.codes_for(values) for name, values in columns.items()}
        held: dict[float, list[str]] = {}
        notes = []
        for name, values in columns.items():
            for code in codes[name]:
                if (cells := values == code).any():
                    held.setdefault(code, []).append(f"{name} ({cells.sum():,})")
                    values[cells] = np.nan
            notes += [
                f"{name} holds {spell(end.value)}, far from its other values, and it was kept. "
                f"If it means missing, add data.missing=[{spell(end.value)}]."
                for end in _ends(values)
                if end.is_suspect
            ]
        notes += [
            f"Took {spell(code)} to mean missing in {listing(names)}. data.missing=[] keeps it."
            for code, names in held.items()
        ]
        return codes, notes if self.detect else []

    def _accepts(self, end: "_End") -> bool:
        return end.is_code or (end.value in self.codes and end.is_apart)


def spell(value: float) -> str:
    return f"{value:.12g}"


@dataclass(frozen=True)
class _End:
    """A column's smallest or largest value, measured against the rest."""

    value: float
    repeated: bool  # more often than the other values are
    gap: float  # to the nearest of the rest; not positive if it lies among them
    spread: float
    spacing: float  # of the nearest few
    wrong_sign: bool  # negative where nothing else is
    inflated: bool  # most of the rest is one value, as a rule zero, so its tail is poorly sampled

    @classmethod
    def of(cls, value: float, values: Floats) -> Self | None:
        rest, counts = np.unique(values[(values != value) & ~np.isnan(values)], return_counts=True)
        if len(rest) < 2:
            return None
        near = rest[:10] if value < rest[0] else rest[-10:]
        return cls(
            value,
            repeated=bool((values == value).sum() >= 2 * np.median(counts)),
            gap=max(rest[0] - value, value - rest[-1]),
            spread=np.ptp(rest),
            spacing=np.ptp(near) / (len(near) - 1),
            wrong_sign=value < 0 <= rest[0],
            inflated=2 * counts.max() > counts.sum(),
        )

    @property
    def is_apart(self) -> bool:
        return self.gap > 3 * self.spacing and (self.wrong_sign or self.gap > self.spread / 2)

    @property
    def is_code(self) -> bool:
        # A long upper tail is common in real data, so a high value has to be further out.
        # Unlike -200, -99 or -999 is nobody's set point, so it need not be repeated.
        marked = spell(self.value).startswith("-99") or (self.value < 0 and self.repeated)
        low = marked and self.gap > 5 * self.spacing
        return self.is_apart and (low or self.gap > 3 * self.spread)

    @property
    def is_suspect(self) -> bool:
        return self.is_apart and self.gap > 10 * self.spacing and not self.inflated


def _ends(values: Floats) -> list[_End]:
    """The extremes that look like a code."""
    extremes = (np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf))
    ends = (_End.of(float(value), values) for value in extremes if _LOOKS.fullmatch(spell(value)))
    return [end for end in ends if end]
