"""What each column of a training table holds, and how its cells are written."""

from collections import Counter
from functools import cached_property

import numpy as np
from msgspec.structs import replace
from pandas import CategoricalDtype, DataFrame, Series, StringDtype
from pandas.api import types

from nnfit import config
from nnfit.data.tables import dates, labels
from nnfit.data.tables.cells import Floats, present, refuse, sample, strings
from nnfit.data.tables.columns import Column
from nnfit.data.tables.layout import find_column, handle, listing, several
from nnfit.data.tables.limits import MAX_LEVELS
from nnfit.data.tables.numeric import GROUPED, OTHER, UNCLEAR, Numerals, number_share
from nnfit.errors import UserError


class Survey:
    """A training table, the columns that have been read so far, and what to tell the user."""

    def __init__(self, frame: DataFrame, options: config.Data, separator: str = "") -> None:
        self.frame, self.options, self.separator = frame, options, separator
        self.columns: dict[str, Column] = {}
        self.values: dict[str, Floats] = {}
        self.taken: dict[str, str] = {}  # how each column was taken, in words
        self.notes: list[str] = []
        self.types = {find_column(frame, n, "data.types"): k for n, k in options.types.items()}
        self.missing = tuple(map(str, several(options.missing)))
        # Where some column has another type, a string was meant to be one.
        self.typed = not all(isinstance(kind, StringDtype) for kind in frame.dtypes)

    def named(self, key: str) -> list[str]:
        """The columns that the option `data.KEY` names."""
        wanted = several(getattr(self.options, key))
        return list(dict.fromkeys(find_column(self.frame, name, f"data.{key}") for name in wanted))

    def kind(self, name: str, stated: str | None = None) -> str:
        """What the cells mostly hold. A "number" may still turn out to be a category."""
        cells = self.frame[name]
        if stated == "date" or (stated is None and types.is_datetime64_any_dtype(cells)):
            return dates.calendar_kind(strings(sample(cells)), self.missing, least=0) or "date"
        if stated or types.is_bool_dtype(cells) or isinstance(cells.dtype, CategoricalDtype):
            return stated or "category"
        if types.is_numeric_dtype(cells) or number_share(cells, self.missing) >= 0.5:
            return "category" if labels.are_codes(cells, self.typed) else "number"
        return dates.calendar_kind(cells, self.missing) or "category"

    def read(self, name: str, stated: str | None = None) -> bool:
        """Read a column of numbers, dates or times. For one of labels, return False."""
        cells, kind = self.frame[name], self.kind(name, stated)
        if kind == "number":
            self._read_numbers(Numerals(cells, self.missing), stated is not None)
        elif kind == "date":
            self._read_dates(present(cells, self.missing))
        elif kind == "time":
            self.use(Column(name, "time", missing=self.missing))
        return name in self.columns

    def levels(self, name: str, counts: Counter[str], kept: list[str]) -> tuple[str, ...]:
        """A column's labels, among which are the spellings of a gap that are `kept`."""
        levels, slips = labels.find_levels(counts, labels.gap_words(self.missing) - set(kept))
        if slips:
            pairs = listing([f"{slip!r} as {usual!r}" for slip, usual in slips.items()], 5)
            self.notes.append(f"In {name}, read rare spellings as the usual one: {pairs}.")
        if len(levels) > MAX_LEVELS:
            self.notes.append(f"In {name}, levels past the {MAX_LEVELS:,} commonest count as one.")
        return labels.in_order(levels[:MAX_LEVELS])

    def use(self, column: Column, values: Floats | None = None) -> None:
        cells, self.columns[column.name] = self.frame[column.name], column
        self.values[column.name] = column.read(cells, self.options) if values is None else values

    @cached_property
    def decimal(self) -> str | None:
        """The user's decimal mark, or one that a column's numbers show and no other's deny.

        A list such as 1,2 looks like a decimal too, but has few values, or lies between commas.
        """
        shown = set()
        for name in self.frame.drop(columns=self.named("drop")).select_dtypes(["str", object]):
            cells = sample(self.frame[name], 200)
            if strings(cells).str.contains(r"\d,\d" if "." in shown else r"\d[.,]\d").any():
                for mark in (numerals := Numerals(cells)).decimals * (number_share(cells) >= 0.5):
                    least = 2 if mark == "." else max(2, min(10, len(cells) / 2))
                    shown |= {mark} if cells[numerals.showing(mark)].nunique() >= least else set()
        found = shown.pop() if len(shown) == 1 and shown != {self.separator} else None
        return self.options.decimal or found

    def _read_numbers(self, numerals: Numerals, stated: bool) -> None:
        cells, name, unit = numerals.cells, str(numerals.cells.name), numerals.unit
        values, words = numerals.read("", [unit])
        if words.any() or unit.isalpha():
            # Among measurements a word is a slip. Beside 1 and 2, 3+ is a label, and so is 1A.
            numbers = (rough := numerals.rough())[~np.isnan(rough)]
            varied = len(np.unique(numbers)) > 10 or (numbers % 1).any()
            few = words.sum() <= 0.1 * len(numbers) or cells[words].nunique() <= 2
            spaced = (numbers % 1).any() or strings(cells).str.contains(" ").any()
            mixed = spaced and numerals.units.nunique() > 1 and len(numerals.units) == len(numbers)
            if stated or words.sum() <= max(1, len(numbers) / 100) or (varied and (few or mixed)):
                fix = f"For labels, add +data.types.{handle(self.frame, name)}=category."
                units = listing(numerals.units.unique(), 3)
                refuse(cells, words & mixed, f"is in a column with several units: {units}. {fix}")
                numerals.refuse_words(words, "" if stated else fix)
            if words.any() or not (stated or varied or spaced):
                return
        mark = self._decimal_of(numerals, values)
        unusual = numerals.plain is None or mark == ","  # a table of plain numbers is spared more
        grouped = unusual and numerals.like(GROUPED, OTHER[mark]).any()
        thousands = OTHER[mark] if grouped else "" if mark == "," else None
        if unit == "%":
            numerals.refuse_fractions(values)
        own = (mark == ",") != (self.decimal == ",") and bool(numerals.marks)
        column = Column(name, "number", missing=self.missing, thousands=thousands, settled=own)
        values = numerals.read(thousands, [unit])[0] if grouped else values
        self.use(replace(column, unit=unit), values)

    def _decimal_of(self, numerals: Numerals, values: Floats) -> str:
        """The column's decimal mark: the one that it shows, or else the table's."""
        mark, doubtful = self.decimal or ".", _may_be_thousands(values)
        if numerals.plain is not None and mark == "." and not doubtful:
            return mark
        if len(shown := numerals.decimals) == 1:
            # One cell such as 1,5 does not make thousands of many such as 2.829.
            unclear, grouped = (numerals.like(p, OTHER[shown]).sum() for p in (UNCLEAR, GROUPED))
            if unclear <= numerals.showing(shown).sum() or grouped > unclear:
                return shown
        if not self.options.decimal:
            for each in ",." if shown else "" if self.decimal else ",":
                numerals.refuse_unclear(each, ", as the column has both marks" if shown else "")
            if doubtful:
                numerals.refuse_unclear(mark, ", as the column's whole numbers are far larger")
        return mark

    def _read_dates(self, text: Series) -> None:
        readings, name = dates.read_dates(text), str(text.name)
        said, shown = self.options.dayfirst, dates.day_comes_first(readings)
        if None not in (said, shown) and said != shown:
            raise UserError(f"The dates in column {name} contradict data.dayfirst={said}.")
        dots = bool(strings(sample(text)).str.match(dates.DOTTED).any())
        first = shown if shown is not None else said if said is not None else dots or None
        column = Column(name, "date", missing=self.missing, dayfirst=first)
        column = replace(column, dotted=dots and not first)
        self.use(column, column.dates_among(text, readings, said))


def _may_be_thousands(values: Floats) -> bool:
    """Whether values read as decimals look like 950, 1.2 and 2.34, for 950, 1,200 and 2,340."""
    sizes = np.unique(np.abs(values[:: len(values) // 10_000 + 1]))
    sizes = sizes[(sizes > 0) & ~np.isin(sizes, (99, 100, 999))]  # caps and codes are often bare
    if not len(sizes) or sizes[0] < 1 or sizes[-1] >= 1000:
        return False
    whole = sizes % 1 == 0
    small, large = (sizes[:2], sizes[-1:]) if whole.all() else (sizes[~whole], sizes[whole])
    return len(small) > 1 and len(large) > 0 and bool(np.median(large) > 5 * np.median(small))
