"""What all kinds of cell share: their text, the spellings of a gap, and how a bad one is named."""

import re
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray
from pandas import Series

from nnfit.errors import UserError

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# "None", "-" and "Na" can be labels, so fewer spellings mean a gap there than among numbers.
NO_LABEL = frozenset(
    {"", "?", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
)
NO_VALUE = frozenset(
    {word.casefold() for word in NO_LABEL}
    | {"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "-nan", "n.a.", "n.a", "nil"}
    | {"none", "missing", "unknown", "(null)", "(blank)"}
)

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_VALUE = re.compile(
    rf"[-+\N{{MINUS SIGN}}($€£¥ ]*[.,]?\d(?:[-+\d\s.,:/'%)€tz]|[ed][-+]?\d)*(?:[ap]m|utc)?"
    rf"|(?:\d+[-. ]+)?{MONTH}[-, ]+\d[\d\s,:]*(?:[ap]m)?",
    re.IGNORECASE,
)


def looks_like_value(cell: str) -> bool:
    """Whether the text has the look of a number, a date or a time."""
    return len(cell) < 64 and _VALUE.fullmatch(cell) is not None


def strings(cells: Series) -> Series:
    """Cells of any type as text, with NaN for an empty one."""
    if cells.dtype == object:
        cells = cells.map(lambda x: x.decode(errors="replace") if isinstance(x, bytes) else x)
    return cells.astype("str")


def present(cells: Series, missing: Collection[str] = ()) -> Series:
    """Cells that are to be read as values, with NaN for every spelling of a gap."""
    if cells.dtype.kind == "M":
        return cells
    text = strings(cells).str.normalize("NFKD").str.strip()
    return text.mask(text.str.lower().isin(NO_VALUE | {word.casefold() for word in missing}))


def refuse(cells: Series, bad: Mask, problem: str) -> None:
    """Name the first of the `bad` cells, if there is one."""
    if bad.any():
        first, count = int(bad.argmax()), int(bad.sum())
        others = f" (and {count - 1:,} more)" if count > 1 else ""
        cell = "a gap" if cells.isna().iloc[first] else repr(str(cells.iloc[first])[:60])
        raise UserError(f"Row {cells.index[first]}, column {cells.name}: {cell}{others} {problem}")


def sample(cells: Series, size: int = 1000) -> Series:
    """Filled cells from all along the column."""
    some = cells.iloc[:: len(cells) // (4 * size) + 1].dropna()
    some = some if len(some) >= size else cells.dropna()
    return some.iloc[:: len(some) // size + 1]
