"""One column: what training learned of it, and reading any cells as that."""

from datetime import datetime, timedelta
from typing import Literal

import numpy as np
from msgspec import Struct
from pandas import Series

from nnfit.config import Layout
from nnfit.data.tables import dates, labels
from nnfit.data.tables.cells import Floats, present, refuse, strings
from nnfit.data.tables.codes import holding, stated_codes
from nnfit.data.tables.layout import several
from nnfit.data.tables.numeric import CURRENCIES, MARK_NAMES, OTHER, Numerals

Kind = Literal["number", "category", "date", "time", "word"]


class Column(Struct, frozen=True, omit_defaults=True):
    """A cell is read by what this holds and what the user says. Other cells can only object."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()  # of a category, the first with code 1; or the one word looked for
    gaps: bool = False  # whether the training table had any
    missing: tuple[str, ...] = ()  # words that stand for a gap
    codes: tuple[float, ...] = ()  # numbers that stand for a gap
    thousands: str | None = None  # the mark that groups digits; "" if none does beside 1,5
    dayfirst: bool | None = None
    periods: tuple[float, ...] = ()  # cycles of a date or time, in days
    settled: bool = False  # whether its decimal mark is its own, and not the table's
    trend: bool = True  # whether a date itself is an input, beside its cycles
    unit: str = ""  # as written beside its numbers
    dotted: bool = False  # whether 01.02.2024 had the month first

    @property
    def size(self) -> int:
        """A category's codes inside a network: unseen, each level, and then a gap."""
        return 1 + len(self.levels) + self.gaps

    def read(self, cells: Series, layout: Layout, decimal: str = "") -> Floats:
        """Encode the cells. `decimal` is the mark that their table's other numbers show."""
        missing = (*self.missing, *map(str, several(layout.missing)))
        if self.kind == "category":
            return labels.read_labels(cells, self.levels, missing) + 1
        if self.kind == "number":
            values = self._numbers(Numerals(cells, missing), layout.decimal, decimal)
            return np.where(holding(values, (*self.codes, *stated_codes(missing))), np.nan, values)
        text = present(cells, missing)
        if self.kind == "date":
            return self.dates_among(text, dates.read_dates(text), layout.dayfirst)
        values = dates.read_times(strings(text))
        refuse(text, text.notna().to_numpy() & np.isnan(values), "is not a time like 13:45:00.")
        return values

    def dates_among(self, text: Series, readings: Floats, said: bool | None) -> Floats:
        """A date such as 13/02/2024 shows its own order. Any other has that of training."""
        order = np.full(len(text), bool(self.dayfirst if said is None else said))
        if said is None and (unclear := np.ptp(readings, axis=0) > 0).any():
            dots = text.str.match(dates.DOTTED).to_numpy(bool) & (not self.dotted)
            contrary = np.isnan(readings[int(order[0])]) & np.isfinite(readings).any(axis=0)
            order |= dots
            if self.dayfirst is None or (contrary & ~dots).any():
                fix = "Add data.dayfirst=true or data.dayfirst=false, or write it as 2024-01-31."
                refuse(text, unclear & ~dots, f"may have the day or the month first. {fix}")
        usual, other = np.where(order, readings[::-1], readings)
        values = np.where(np.isnan(usual), other, usual)
        refuse(text, text.notna().to_numpy() & np.isnan(values), "is not a date like 2024-01-31.")
        return values

    def spelled(self, value: float, digits: int = 15) -> str:
        """An encoded value as a user would write it."""
        if np.isnan(value):
            return "(empty)"
        if self.levels:
            return self.levels[int(value) - 1] if value else "(new)"
        if self.kind == "number":
            return f"{value:.{digits}g}"
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(value * 86_400))
        return (
            f"{moment:%H:%M:%S}" if self.kind == "time" else str(moment).removesuffix(" 00:00:00")
        )

    def describe(self, values: Floats) -> str:
        kind = {"category": f"category of {len(self.levels):,}", "time": "time of day"}
        unit = f" in {self.unit}" if self.unit else ""
        marks = f" with thousands {MARK_NAMES[self.thousands]}s" if self.thousands else ""
        gaps = f", {np.isnan(values).sum():,} missing" if self.gaps else ""
        return kind.get(self.kind, self.kind) + unit + marks + gaps

    def _numbers(self, numerals: Numerals, said: str | None, table: str) -> Floats:
        if said is None and self.thousands is None:
            numerals.refuse_unclear(",")
        if said is None and ("," in numerals.marks + table or self.thousands == "."):
            for shown in numerals.decimals or ("" if self.settled else table):
                for mark in (m for m in ",." if (m == self.thousands) == (m == shown)):
                    numerals.refuse_unclear(mark, ", as the file is not written as in training")
        units = [self.unit] if self.unit else CURRENCIES
        values, words = numerals.read(OTHER[said] if said else self.thousands, units)
        had = f"were in {self.unit}" if self.unit else "had no unit"
        numerals.refuse_words(words, f"The training rows {had}." if len(numerals.units) else "")
        if self.unit == "%":
            numerals.refuse_fractions(values)
        return values
