"""Numbers as people write them: 1.5, 1,5, 1,234.5, 1 234,5, 1.5D+03, $12, 12%, 32.2 kg.

Each cell is read by itself. Only one such as 1,234 or 1.234 is unclear, and needs to be told which
mark groups digits.
"""

import math
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from functools import cache, cached_property
from numbers import Real

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas import Series
from pandas.api import types

from nnfit.data.tables.cells import NO_LABEL, Floats, Mask, present, refuse, sample, strings

LARGEST = 1e150  # whose square is still finite
CURRENCIES = ("$", "€", "£", "¥")
OTHER = {",": ".", ".": ","}
MARK_NAMES = {",": "comma", ".": "point"}

UNCLEAR = r"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"
GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{2,3}})*[{mark}]\d{{3}}(?:[{other}]\d*)?"
_FRACTION = r"[-+]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?"
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_WITH_UNIT = (
    r"^(?P<number>[-+]?[\d.,]*\d[.,]?(?:[eE][-+]?\d+)?) ?"
    r"(?P<unit>(?:[^\x00-#&-@\[-`{-~][^\d\s]{0,11}[23]?)?)$"
)
_TIDY = (
    ("\N{MINUS SIGN}", "-"),
    (r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2"),  # an accountant's minus, and a mainframe's
    (r"^([-+]?)([$€£¥%]) ?(.*)$", r"\1\3\2"),
    ("[ '\N{RIGHT SINGLE QUOTATION MARK}](\\d{3})\\b", r"\1"),
    (r"([\d.])[dD]([-+]\d)", r"\1e\2"),  # Fortran's exponent
)


class Percent(float):
    """A workbook's cell that holds 0.4 and shows 40%."""

    def __str__(self) -> str:
        return f"{100 * self:.15g}%"


class Numerals:
    """A column's cells, taken apart for reading as numbers."""

    def __init__(self, cells: Series, missing: Collection[str] = ()) -> None:
        self.cells, self.units = cells, Series(dtype="str")  # by position, of those that have one
        self.plain: Floats | None = None  # the values, if the cells are typed or need no tidying
        self.like = cache(self._like)
        if types.is_timedelta64_dtype(cells):
            cells = cells.dt.total_seconds()
        if types.is_numeric_dtype(cells) and not types.is_complex_dtype(cells):
            self.plain, self.text = cells.to_numpy(float, na_value=np.nan), Series(dtype="str")
            return
        text = strings(cells.map(_exactly) if cells.dtype == object else cells)
        self.text = text = text.reset_index(drop=True)
        if (plain := _cast(text)) is None:
            self.text = text = text.mask(text.isin(NO_LABEL))
        self.plain = _cast(text) if plain is None else plain
        if self.plain is None and text.str.contains(r"[^-+.,\deE]|^\D*$|-$").any():
            text = present(text, missing)
            for pattern, replacement in _TIDY:
                text = text.str.replace(pattern, replacement, regex=True)
            parts = pc.extract_regex(pa.array(text), _WITH_UNIT)
            numbers, units = (pc.struct_field(parts, [place]).to_pandas() for place in (0, 1))
            self.text, self.units = numbers.fillna(text), units[units.str.len() > 0]

    def read(self, thousands: str | None, units: Collection[str] = ()) -> tuple[Floats, Mask]:
        """The values, with NaN for gaps and words, and which cells were words.

        `thousands` groups digits in unclear cells. A number with a unit not in `units` is a word.
        """
        values, words = self.plain, np.zeros(len(self.cells), bool)
        if values is None or (thousands and thousands in self.marks):
            text = self.text
            for mark in self.marks:
                if (grouped := self.like(GROUPED, mark)).any():
                    grouped = grouped & (~self.like(UNCLEAR, mark) | (mark == thousands))
                    text = text.mask(grouped, text.str.replace(mark, ""))
            text = text.str.replace(",", ".")
            words[self.units.index[~self.units.isin(units)]] = True
            if (values := _cast(text)) is None:
                words |= (text.notna() & ~text.str.fullmatch(_NUMBER)).to_numpy(bool)
                values = np.asarray(_cast(text.mask(words)))
        words |= np.abs(values) > LARGEST
        return np.where(words, np.nan, values), words

    def rough(self) -> Floats:
        """The values on the likeliest reading, for a judgement that changes none of them."""
        return self.read("." if self.plain is None and self.decimals == "," else ",", self.units)[0]

    def _like(self, pattern: str, mark: str) -> Mask:
        if mark not in self.marks:
            return np.zeros(len(self.cells), bool)
        return self.text.str.fullmatch(pattern.format(mark=mark, other=OTHER[mark])).to_numpy(bool)

    def showing(self, mark: str) -> Mask:
        """The cells in which `mark` is plainly the decimal one, or else the other plainly not."""
        shows = self.like(_FRACTION, mark) | self.like(GROUPED, OTHER[mark])
        return shows & ~self.like(UNCLEAR, ",") & ~self.like(UNCLEAR, ".")

    @cached_property
    def marks(self) -> str:
        return "".join(mark for mark in ",." if self.text.str.contains(mark, regex=False).any())

    @cached_property
    def decimals(self) -> str:
        """The marks that some cell shows to be the decimal one."""
        return "".join(mark for mark in ",." if self.showing(mark).any())

    @cached_property
    def unit(self) -> str:
        """The unit of most cells, or a currency in any, if no cell has another."""
        found, most = self.units.unique(), 2 * len(self.units) >= self.text.count()
        return found[0] if len(found) == 1 and (most or found[0] in CURRENCIES) else ""

    def refuse_unclear(self, mark: str, cause: str = "") -> None:
        fix = "Name the decimal mark: \"data.decimal=','\" or data.decimal=."
        problem = f"may have a decimal {MARK_NAMES[mark]} or a thousands {MARK_NAMES[mark]}{cause}."
        refuse(self.cells, self.like(UNCLEAR, mark), f"{problem} {fix}")

    def refuse_words(self, words: Mask, otherwise: str = "") -> None:
        if words.any():
            word = str(self.cells.iloc[int(words.argmax())])[:60]
            fix = f"Correct it or, if it stands for a gap, add \"data.missing=['{word}']\"."
            refuse(self.cells, words, f"is not a usable number. {fix} {otherwise}".strip())

    def refuse_fractions(self, values: Floats) -> None:
        """Among percentages, a bare 0.4 may be how a spreadsheet stores 40%."""
        bare = np.abs(values) > 0
        bare[self.units.index] = False
        if (np.abs(values[bare]) <= 1).all():
            refuse(self.cells, bare, "may be a fraction or a percentage. Write it with %, as 40%.")


def number_share(cells: Series, missing: Collection[str] = ()) -> float:
    """Roughly what share of the cells, gaps aside, are numbers in one of a few units."""
    if not strings(cells := sample(cells)).str.match(r"[^A-Za-z]*\d").any():
        return 0.0
    numerals = Numerals(cells, missing)
    values, words = numerals.read("", numerals.units.unique()[:3])
    numbers = int(np.isfinite(values).sum())
    return numbers / max(numbers + int(words.sum()), 1)


def rounding(values: Floats) -> float:
    """The last decimal place that the values were rounded to."""
    places = (n for n in range(10) if np.allclose(values, values.round(n), rtol=1e-12, atol=0))
    return 10.0 ** -next(places, 10)


def _exactly(cell: object) -> object:
    """A typed number among text, spelled in full and with no mark, as 25e-1."""
    if isinstance(cell, bool) or not isinstance(cell, Real | Decimal) or not math.isfinite(cell):
        return cell
    number, places = (100 * cell, 14) if isinstance(cell, Percent) else (float(cell), 17)
    digits, power = f"{number:.{places}e}".replace(".", "").split("e")
    return f"{digits}e{int(power) - places}" + "%" * isinstance(cell, Percent)


def _cast(text: Series) -> Floats | None:
    with suppress(pa.ArrowInvalid):
        pc.cast(pa.array(text[:100]), pa.float64())  # a long cast is slow to fail
        return np.asarray(pc.cast(pa.array(text), pa.float64()), np.float64)
    return None
