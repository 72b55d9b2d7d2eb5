"""One input column: telling its kind from the training cells, and reading any cells as that."""

from typing import Literal

import numpy as np
import pandas as pd
from msgspec import Struct
from msgspec.structs import replace
from pandas import DataFrame, Series
from pandas.api import types

from nnfit import config
from nnfit.data.tables import dates, labels, numeric
from nnfit.data.tables.cells import Floats, refuse
from nnfit.data.tables.layout import find_column
from nnfit.errors import UserError

Kind = Literal["number", "category", "date", "time"]

MAX_LEVELS = 1_000


class Column(Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Kind
    levels: tuple[str, ...] = ()  # of a category; the first has code 1
    gaps: bool = False  # whether the training table had any
    missing: tuple[str, ...] = ()  # words that stand for a gap
    codes: tuple[float, ...] = ()  # numbers that stand for a gap
    thousands: str | None = None  # as `read_numbers` takes it
    dayfirst: bool | None = None
    periods: tuple[float, ...] = ()  # cycles of a date or time, in days
    settled: bool = False  # `thousands` holds even where the rest of a table suggests otherwise
    trend: bool = True  # whether a date itself is an input, beside its cycles
    unit: str = ""  # as written beside its numbers

    @property
    def size(self) -> int:
        """A category's codes inside a network: unseen, each level, and then a gap."""
        return 1 + len(self.levels) + self.gaps

    def read(self, cells: Series, thousands: str | None = None) -> Floats:
        """Encode the cells, given the `thousands_mark` of the table that they come from."""
        if self.kind == "category":
            return labels.read_labels(cells, self.levels, self.missing) + 1
        if self.kind == "number":
            own = self.thousands
            if self.settled and own and cells.astype("str").str.contains(own, regex=False).any():
                thousands = own
            values, words = numeric.read_numbers(cells, thousands or own, self.missing)
            numeric.refuse_words(cells, words)
            if not self.settled:
                numeric.refuse_doubtful(cells, values)
            return np.where(np.isin(values, self.codes), np.nan, values) if self.codes else values
        if self.kind == "date":
            dayfirst = dates.day_comes_first(cells, self.dayfirst)
            values, words = dates.read_dates(cells, dayfirst, self.missing)
        else:
            values, words = dates.read_times(cells, self.missing)
        example = "2024-01-31" if self.kind == "date" else "13:45:00"
        refuse(cells, words, f"is not a {self.kind}. Write it like {example}, or leave it empty.")
        return values

    def describe(self, values: Floats) -> str:
        kind = {"category": f"category of {len(self.levels):,}", "time": "time of day"}
        gaps = f", {np.isnan(values).sum():,} missing" if self.gaps else ""
        return kind.get(self.kind, self.kind) + gaps


def stated_types(frame: DataFrame, options: config.Data) -> dict[str, config.ColumnKind]:
    return {find_column(frame, name, "data.types"): kind for name, kind in options.types.items()}


def find_kind(
    cells: Series, stated: config.ColumnKind | None, missing: tuple[str, ...] = ()
) -> Kind:
    """What the cells mostly hold. A "number" may still turn out to be a category."""
    if stated == "date" or (stated is None and types.is_datetime64_any_dtype(cells)):
        return dates.calendar_kind(cells, missing, least=0) or "date"
    if stated is not None:
        return "category" if stated == "text" else stated
    if types.is_bool_dtype(cells) or isinstance(cells.dtype, pd.CategoricalDtype):
        return "category"
    if types.is_numeric_dtype(cells) or numeric.number_share(cells, missing) >= 0.5:
        return "number"
    return dates.calendar_kind(cells, missing) or "category"


def read_measurements(
    cells: Series, thousands: str | None, missing: tuple[str, ...], stated: bool, handle: str
) -> Floats | None:
    """The values of a column of mostly numbers, or None if it holds labels such as 1, 2, 3+."""
    values, words = numeric.read_numbers(cells, thousands, missing)
    if stated:
        numeric.refuse_words(cells, words)
    elif numeric.has_stray_words(cells, values, words):
        labelled = f"If the column holds labels, add +data.types.{handle}=category."
        numeric.refuse_words(cells, words, labelled)
    return None if words.any() else values


def learn_category(cells: Series, missing: tuple[str, ...]) -> Column:
    levels = labels.find_levels(cells, missing)[:MAX_LEVELS]
    return Column(str(cells.name), "category", labels.in_order(levels), missing=missing)


def learn_number(cells: Series, thousands: str | None, missing: tuple[str, ...]) -> Column:
    # A file to predict may use the other decimal mark. Where its cells do not show that, a mark
    # groups digits only if it did so in training.
    thousands = numeric.grouping_mark(cells, thousands) or ("" if thousands == "." else None)
    return Column(str(cells.name), "number", missing=missing, thousands=thousands)


def learn_calendar(
    cells: Series, kind: Kind, dayfirst: bool | None, missing: tuple[str, ...]
) -> Column:
    column = Column(str(cells.name), kind, missing=missing)
    if kind == "time":
        return column
    found = dates.day_comes_first(cells, dayfirst)
    if dayfirst is not None and found != dayfirst:
        raise UserError(f"The dates in column {cells.name} contradict data.dayfirst={dayfirst}.")
    return replace(column, dayfirst=found)
