"""Where the table is among a file's rows.

Some columns hold values: numbers, dates, times. The data begin where those columns first hold
nothing else. The lines just above are the header, and the one that best names the columns is taken.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from statistics import median_low

import numpy as np
import pandas as pd
from pandas import DataFrame

from nnfit.config import Layout
from nnfit.data.tables.cells import NO_VALUE, looks_like_value, strings
from nnfit.data.tables.layout import Hints, listing, unique_names
from nnfit.data.tables.limits import MIN_ROWS, check_shape
from nnfit.errors import UserError

HEAD = 500  # rows that the search looks at

Row = list[str]

_UNIT = re.compile(
    r"[\[(].*[\])]|[-=%‰]+|.*[°/²³].*|[CFKh]|[nuµμmckMG]?([mgsVAWNJlLΩ]|Hz|Pa|bar|mol|Wh|Nm)"
    r"|(?i:deg ?\w*|rpm|pp[mb]|psi|min|ft|in|dB|(count|sec|second|volt|amp|ampere|ohm|lb|unit)s?)"
)


@dataclass(frozen=True)
class Structure:
    names: list[str]  # one per cell of the header or of a row, whichever has more
    width: int  # cells in a usual row
    keep: list[str]  # the names, less the columns that have neither a name nor a value
    valued: set[str]  # the columns that hold values
    start: int  # the number of the first data row
    notes: list[str]

    def tidy(self, pieces: Iterator[DataFrame]) -> Iterator[DataFrame]:
        """Keep the data rows of consecutive pieces. The last one has the notes in `attrs`."""
        ready = held = DataFrame(columns=self.keep, dtype="str")
        skipped: list[int] = []
        for piece in pieces:
            piece = piece[self.keep]
            skipped.extend(remarks := self._remarks(piece))
            piece = piece.drop(index=remarks) if remarks else piece
            piece = pd.concat([held, piece]) if len(held) else piece
            held = piece.iloc[
                (end := self._end(piece)) :
            ]  # which are data only if more data follow
            if end and len(ready):
                yield ready
            ready = piece.iloc[:end] if end else ready
        if skipped := [*skipped, *held.dropna(how="all").index]:
            self.notes.append(f"Skipped lines that are not data: {listing(skipped, 5)}.")
        ready.attrs["notes"] = self.notes
        yield ready

    def _remarks(self, piece: DataFrame) -> list[int]:
        """Comments, and the header again, as in files joined end to end."""
        first = strings(piece.iloc[:, 0])
        odd = piece[(first == self.keep[0]) | first.str.startswith("# ")]
        again = (odd == self.keep).all(axis=1) & bool(self.valued)
        comment = odd.iloc[:, 1:].isna().all(axis=1) & (odd.iloc[:, 0] != self.keep[0])
        return list(odd.index[again | (comment & bool(self.valued or self.keep[1:]))])

    def _end(self, piece: DataFrame) -> int:
        """How many rows come before the closing empty rows and remarks."""
        for position in np.flatnonzero(piece.notna().any(axis=1))[::-1]:
            cells = strings(piece.iloc[position].dropna())
            column, text = cells.index[0], cells.iloc[0]
            word = not looks_like_value(text) and text.casefold() not in NO_VALUE
            remark = word and len(cells) == 1 < len(self.keep) and column in self.valued
            if not (remark or text == "```"):
                return int(position) + 1
        return 0


def find_structure(head: dict[int, Row], layout: Layout, hints: Hints, separator: str) -> Structure:
    """Read the structure off a file's first rows, given by row number."""
    rows = {number: row for number, row in head.items() if any(row)}
    line = 0 if isinstance(layout.header, bool | None) else layout.header
    if not rows or (line and line not in rows):
        raise UserError(f"data.header={line} names an empty line." if rows else "It is empty.")
    search = _Search({n: row for n, row in rows.items() if n >= line}, hints, separator)
    top = line or (None if layout.header is False else search.header(bool(layout.header)))
    start = search.first if top is None else search.below(top)
    header = [] if top is None else search.names(top)
    names = unique_names(header + [""] * (search.width - len(header)))
    used = {j for n, row in rows.items() if n >= start for j, cell in enumerate(row) if cell}
    used |= {j for j, name in enumerate(header) if name}
    keep = [name for j, name in enumerate(names) if j in used]
    skipped = [number for number in rows if number < start and number != top]
    notes = [f"Skipped lines above the data: {listing(skipped, 5)}."] if skipped else []
    if top is None:  # positions are all that names these columns, so only the tail may go
        keep = names[: max(used) + 1] if len(rows) > 5 else names
    if top is None and layout.header is None:
        notes.append("Found no header, so columns are numbered. data.header names its line.")
        above = rows.get(start - 1, ["#"])
        if separator == "," and above[1:] and all(map(str.isidentifier, above)):
            raise UserError(
                f"Row {start} has more cells than row {start - 1} has names. Put quotes around "
                "numbers with a decimal comma or, if that row is a title, add data.header=false."
            )
    valued = {names[j] for j in search.valued}
    return Structure(names, search.width, keep, valued, start, notes)


class _Search:
    """Judges each row against the body: the later rows, which are taken to be data."""

    def __init__(self, rows: dict[int, Row], hints: Hints, separator: str) -> None:
        check_shape(0, max(map(len, rows.values())))
        self.rows, self.hints, self.separator = rows, hints, separator
        later = self._later(list(rows.values()))
        widths = Counter(map(len, later))
        self.width = max(widths, key=lambda width: (widths[width], width))
        self.body = [row for row in later if len(row) == self.width][-50:]
        self.typical = median_low(_filled(row) for row in self.body)
        self.valued = [j for j in range(self.width) if self._holds_values(j)]
        fitting = [n for n in rows if self._fits(n)]
        self.first = min(fitting or rows)
        self.full = [n for n in fitting if _filled(rows[n]) >= min(self.typical, 3)]
        self.named = cache(lambda number: hints.count_in(self.names(number)))

    def header(self, certain: bool) -> int | None:
        """The row of names. `certain` is whether the user says that there is one."""
        first, data = self.first, self._data_from(0)
        if not self.valued:
            named = (n for n in list(self.rows)[:20] if self.named(n))
            return next(named, first if certain or not self._recurs(first) else None)
        if data in self.rows and 0 < len(self.hints.names) == self.named(data):
            return data  # names can be numbers
        best = self._best_above(data)
        # Settings above a table can pass for data, but its header then stands apart, or is known.
        for n in (n for n in self.full if n > data and self._count(n)[1] > self._count(n)[0]):
            gain = self.named(n) - (self.named(best) if best else 0)
            apart = n - 1 not in self.rows and (best is None or self.rows[n] != self.rows[best])
            if gain > 0 or (gain == 0 and apart and n <= self.body_start):
                best = self._best_above(self._data_from(n))
        row = [cell for cell in self.rows[first] if cell]  # pandas names an array's columns 0, 1, 2
        counts = len(row) > 2 and row == [str(j) for j in range(len(row))]
        return best or (first if certain or (counts and "." in "".join(self.body[-1])) else None)

    def below(self, top: int) -> int:
        """The first data row: the next, unless it holds units or more of the header."""
        number = top + 1
        while number in self.rows and number < max(self.rows) and not self._recurs(number):
            values, words = self._count(number)
            units = any(map(_UNIT.fullmatch, self.rows[number]))
            if words <= values or not (units or (words > 1 and not values)):
                break
            number += 1
        return number

    def names(self, number: int) -> Row:
        names = list(self.rows[number])
        if self.separator == " ":
            text = re.sub(r"^[#%]+\0?", "", "\0".join(names))
            names = [name.replace("\0", " ") for name in re.split(r"\0(?![\[(])", text)]  # a (kg)
            if len(names) == self.width + 1 and names[0].endswith(":"):
                del names[0]
        names[0] = re.sub(r"^# (?!of )", "", names[0])  # as numpy.savetxt writes a header
        # R leaves its row names without a header cell. After commas, a decimal comma is as likely.
        short = len(names) == self.width - 1 and self.separator != "," and self.body[-1][-1]
        return ["", *names] if short and not self._is_comment(number) else names

    def _later(self, rows: list[Row]) -> list[Row]:
        """The later half or, after a long preamble, what follows the last row of words."""
        half = len(rows) // 2
        worded = [k for k in range(half, len(rows)) if not any(map(looks_like_value, rows[k]))]
        if (last := max(worded, default=len(rows))) < len(rows) - 1:
            rest, known = rows[last + 1 :], any(map(self.hints.count_in, rows[last - 1 : last + 1]))
            full = _filled(rows[last]) >= _filled(rest[0]) >= median_low(map(_filled, rows[half:]))
            half = last + 1 if known or (full and len(rest) >= MIN_ROWS) else half
        self.body_start = list(self.rows)[half]
        return rows[half:]

    def _data_from(self, start: int) -> int:
        counts = ((n, *self._count(n)) for n in self.full if n >= start)
        return next((n for n, values, words in counts if values and not words), max(self.rows) + 1)

    def _best_above(self, data: int) -> int | None:
        """Of the adjacent lines with words above the data, the one that names the columns best."""
        lines: list[int] = []
        for n in reversed([n for n in self.rows if n < data]):
            heads = self._fits(n) and self._count(n)[1] > 0
            if lines and not (heads and n + 1 == lines[-1]):
                break
            if heads and not (self._is_comment(n) and n + 1 in self.rows and not self._fits(n + 1)):
                lines.append(n)
        # Among equals the first has the names, unless it could be a setting and its value.
        return max(lines[::-1] if self.width > 2 else lines, key=self._merit, default=None)

    def _merit(self, number: int) -> tuple[int, float]:
        """Names differ from one another, end with the table, and are seldom numbers or units."""
        row = self.names(number)
        own = [name for name, count in Counter(row[: self.width]).items() if name and count == 1]
        values, units = sum(map(looks_like_value, own)), sum(bool(_UNIT.fullmatch(n)) for n in own)
        doubts = values + units * (2 * units >= len(own)) + _filled(row[self.width :])
        return self.named(number), len(own) - doubts / 2 - self._is_comment(number) / 4

    def _holds_values(self, j: int) -> bool:
        cells = [row[j] for row in self.body if row[j].casefold() not in NO_VALUE]
        if not cells:  # nothing but gaps further down
            return any(looks_like_value(row[j]) for row in self.rows.values() if j < len(row))
        return 2 * sum(map(looks_like_value, cells)) > len(cells)

    def _count(self, number: int) -> tuple[int, int]:
        """How many values and how many words a row has in the columns that hold values."""
        row = self.names(number)
        cells = [row[j] for j in self.valued if j < len(row) and row[j].casefold() not in NO_VALUE]
        values = sum(map(looks_like_value, cells))
        return values, len(cells) - values

    def _fits(self, number: int) -> bool:
        """Whether a row is as wide as the table, and is no title."""
        row = self.names(number)
        if self.separator == " " or self._is_comment(number):
            return len(row) == self.width and row[0] != "```"
        sparse = _filled(row) < min(self.typical, 2) and not self._count(number)[0]
        return 2 * len(row) > self.width and not sparse and not row[0].startswith("```")

    def _is_comment(self, number: int) -> bool:
        return bool(re.match(r"[#%]( |$)", self.rows[number][0]))

    def _recurs(self, number: int) -> bool:
        """Whether a label in the row is met again in its column, as a name would not be."""
        row = self.rows[number]
        later = (other for n, other in self.rows.items() if n > number and other != row)
        places = [j for j, cell in enumerate(row) if cell and j not in self.valued]
        return any(other[j : j + 1] == [row[j]] for other in later for j in places)


def _filled(row: Row) -> int:
    return sum(map(bool, row))
