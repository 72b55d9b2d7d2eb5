"""Numbers as people write them: 1.5, 1,5, 1,234.5, 1 234,5, 1.5D+03, $12, 12%."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas import DataFrame, Series
from pandas.api import types

from nnfit.data.tables.cells import NO_LABEL, Floats, Mask, present, refuse, sample

LARGEST = 1e150  # whose square is still finite

# Cells that show which mark groups digits. "1,234" and "1.234" do not.
_UNCLEAR = r"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{2,3}})*[{mark}]\d{{3}}(?:[{other}]\d*)?"
_FRACTION = r"[-+]?\d*[{other}]\d+(?:[eE][-+]?\d+)?"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CAPS_AND_CODES = (99, 100, 999)  # often written bare among decimals
_OTHER = {",": ".", ".": ","}
_TIDY = (
    ("\N{MINUS SIGN}", "-"),
    (r"^\((.*)\)$", r"-\1"),  # an accountant's minus
    (r"^([\d.,]+)-$", r"-\1"),  # and a mainframe's
    (r" ?[$€£¥%] ?", ""),
    ("[ '\N{RIGHT SINGLE QUOTATION MARK}](\\d{3})\\b", r"\1"),
    (r"([\d.])[dD]([-+]\d)", r"\1e\2"),  # Fortran's exponent
)


def thousands_mark(frame: DataFrame, decimal: str | None = None) -> str | None:
    """The mark that would group digits in this table, if its cells or the user say."""
    if decimal:
        return _OTHER[decimal]
    marks = marks_shown(frame)
    return marks[0] if len(marks) == 1 else None


def marks_shown(frame: DataFrame) -> list[str]:
    """The marks that some of the table's first cells show not to be the decimal one."""
    head = frame.head(200)
    text = head.loc[:, [not types.is_numeric_dtype(kind) for kind in head.dtypes]]
    return _evidence(Series(text.to_numpy(object).ravel()).astype("str"))


def read_numbers(
    cells: Series, thousands: str | None, missing: Collection[str] = ()
) -> tuple[Floats, Mask]:
    """The values, with NaN for gaps and words, and which cells were words.

    `thousands` settles cells such as 1,234 where the column itself does not: it is the mark that
    groups digits, "" if neither does, or None if that is not known.
    """
    if types.is_timedelta64_dtype(cells):
        cells = cells.dt.total_seconds()
    if types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
        words = np.zeros(len(cells), bool)
    else:
        values, words = _from_text(cells.astype("str"), thousands, missing)
    words = words | (np.abs(values) > LARGEST)
    return np.where(words, np.nan, values), words


def number_share(cells: Series, missing: Collection[str] = ()) -> float:
    """Roughly what share of the cells, gaps aside, are numbers."""
    values, words = read_numbers(sample(cells), "", missing)
    numbers = np.isfinite(values).sum()
    return float(numbers / max(numbers + words.sum(), 1))


def has_stray_words(cells: Series, values: Floats, words: Mask) -> bool:
    """Whether the words are slips among measurements, and not labels beside labels like 1, 2."""
    count, numbers = words.sum(), values[~np.isnan(values)]
    if not count or count > len(numbers):
        return False
    varied = len(np.unique(numbers)) > 10 or bool((numbers % 1).any())
    few = count <= 0.1 * len(numbers) or cells[words].nunique() <= 2
    return bool(count == 1 or count <= 0.01 * len(numbers) or (varied and few))


def refuse_words(cells: Series, words: Mask, otherwise: str = "") -> None:
    if words.any():
        word = str(cells.iloc[int(words.argmax())])[:60]
        fix = f"Correct it or, if it stands for a gap, train with \"data.missing=['{word}']\"."
        refuse(cells, words, f"is not a usable number. {fix} {otherwise}".strip())


def grouping_mark(cells: Series, thousands: str | None) -> str | None:
    """The mark with which the column writes thousands, if it does."""
    if types.is_numeric_dtype(cells):
        return None
    text = sample(cells).astype("str")
    # Nearly every column is cleared by this glance, which costs far less than the rest.
    if not any(
        text.str.contains(rf"\d[{mark}]\d{{3}}\b").any()
        and not text.str.contains(rf"\d[{mark}]\d\d?$").any()
        for mark in ",."
    ):
        return None
    text = _tidy(present(text))
    if not (marks := _evidence(text)):
        marks = _evidence(text := _tidy(present(cells))) or [thousands or ""]
    return marks[0] if marks in ([","], ["."]) and _any(text, _GROUPED, marks[0]) else None


def doubtful_decimals(cells: Series, values: Floats) -> Mask:
    """The cells read as decimals in a column such as 950, 1,200 and 2,340.

    Every mark there has three digits after it, and the numbers without one are far the larger. That
    is how thousands look, and seldom how decimals do, whatever the other columns use.
    """
    none, sizes = np.zeros(len(cells), bool), np.abs(values)
    if types.is_numeric_dtype(cells) or (values >= 1000).any() or ((sizes > 0) & (sizes < 1)).any():
        return none
    fractions = np.flatnonzero(sizes > np.floor(sizes))[:100]
    some = (cells.iloc[fractions] if len(fractions) else sample(cells)).astype("str")
    triples = some.str.contains(r"\d[.,]\d{3}\b")
    if not (triples.all() if len(fractions) else triples.any()):
        return none
    text = _tidy(present(cells)).mask(np.isnan(values))
    marked = (_matches(text, _UNCLEAR, ",") | _matches(text, _UNCLEAR, ".")).to_numpy(bool)
    bare = ~marked & (values > 0) & ~np.isin(values, _CAPS_AND_CODES)
    if _evidence(text) or not bare.any() or len(decimals := np.unique(sizes[marked])) < 2:
        return none
    return marked if np.median(np.unique(values[bare])) > 5 * np.median(decimals) else none


def refuse_doubtful(cells: Series, values: Floats, settable: bool = False) -> None:
    """`settable` is whether data.decimal is heard for these cells."""
    if (doubtful := doubtful_decimals(cells, values)).any():
        mark = "," if "," in str(cells.iloc[int(doubtful.argmax())]) else "."
        name = "comma" if mark == "," else "point"
        option = f" For decimals, \"data.decimal='{mark}'\" also settles it." * settable
        refuse(
            cells,
            doubtful,
            f"may have a thousands {name} or a decimal {name}: the column's other numbers are "
            f"whole, and far larger than such decimals. Save it with no thousands {name}, or "
            f"with decimals in every cell.{option}",
        )


def is_at_odds(mark: str | None, shown: Collection[str]) -> bool:
    """Whether a column groups digits with a mark that other cells use for decimals."""
    return bool(mark and _OTHER[mark] in shown)


def _from_text(
    cells: Series, thousands: str | None, missing: Collection[str]
) -> tuple[Floats, Mask]:
    if thousands != ".":
        with suppress(pa.ArrowInvalid):  # most columns need no more than this
            return _cast(cells.mask(cells.isin(NO_LABEL))), np.zeros(len(cells), bool)
    text = present(cells, missing)
    if text.str.contains(r"[^-+.,\de]|-$").any():
        text = _tidy(text)
    marks = _evidence(sample(text))
    if not marks and text.str.contains("[.,]").any():
        marks = _evidence(text)  # one cell, anywhere, decides for the column
    if not marks and thousands is None:
        refuse(
            cells,
            _matches(text, _UNCLEAR, ",").to_numpy(bool),
            "may have a decimal comma or a thousands comma. "
            "Say which with \"data.decimal=','\" or data.decimal=. or save it without the comma.",
        )
    for mark in ",.":
        if text.str.contains(mark, regex=False).any():
            grouped = _matches(text, _GROUPED, mark)
            if not (marks == [mark] if marks else thousands == mark):
                unclear = _matches(text, _UNCLEAR, mark)
                grouped &= ~unclear
                if len(marks) == 2 and thousands != "" and grouped.any():
                    both = "could be a decimal or thousands, as the column mixes both marks."
                    refuse(cells, unclear.to_numpy(bool), f"{both} Write its numbers in one way.")
            text = text.mask(grouped, text.str.replace(mark, "")) if grouped.any() else text
    text = text.str.replace(",", ".")
    words = (text.notna() & ~text.str.fullmatch(_NUMBER)).to_numpy(bool)
    return _cast(text.mask(words)), words


def _tidy(text: Series) -> Series:
    for pattern, replacement in _TIDY:
        text = text.str.replace(pattern, replacement, regex=True)
    return text


def _evidence(text: Series) -> list[str]:
    """The marks that some cell shows not to be the decimal one."""
    clear = text[~(_matches(text, _UNCLEAR, ",") | _matches(text, _UNCLEAR, "."))]
    return [mark for mark in ",." if _any(clear, f"(?:{_GROUPED}|{_FRACTION})", mark)]


def _matches(text: Series, pattern: str, mark: str) -> Series:
    return text.str.fullmatch(pattern.format(mark=mark, other=_OTHER[mark]))


def _any(text: Series, pattern: str, mark: str) -> bool:
    return bool(_matches(text, pattern, mark).any())


def _cast(text: Series) -> Floats:
    return np.asarray(pc.cast(pa.array(text), pa.float64()), np.float64)
