"""Where the table is among a file's rows: titles, header, units, data, totals.

The evidence is that some columns hold values (numbers, dates, times) and a header has words there.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from statistics import median_low

from pandas import DataFrame

from nnfit.data.tables.cells import NO_VALUE, looks_like_value
from nnfit.data.tables.layout import Layout, listing, loosely, unique_names
from nnfit.data.tables.limits import check_shape
from nnfit.errors import UserError

HEAD = 500  # rows that the search looks at

Row = list[str]

_UNIT = re.compile(
    r"[\[(].*[\])]|[-%‰]|.*[°/²³].*|deg ?\w*|rpm|pp[mb]|psi|sec|min|counts?|[CFKh]"
    r"|[nuµμmckMG]?([mgsVAWNJlLΩ]|Hz|Pa|bar|mol|[Oo]hm|Wh|Nm)"
)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)
_REMARK = re.compile(r"```|#|\w+: ")


@dataclass(frozen=True)
class Structure:
    names: list[str]  # one per cell of a row
    keep: list[str]  # less the columns that have neither a name nor a value
    valued: set[str]  # the columns that hold values
    start: int  # the number of the first data row
    notes: list[str]

    def tidy(self, pieces: Iterator[DataFrame]) -> Iterator[DataFrame]:
        """Keep the data rows of consecutive pieces. What was skipped is in `attrs["notes"]`."""
        filled = (rows for piece in pieces if len(rows := self._data(piece)))
        empty = DataFrame(columns=self.keep, dtype="str")
        for piece, following in pairwise(chain([next(filled, empty)], filled, [None])):
            assert piece is not None
            end = len(piece)
            while following is None and end > 1 and self._is_footer(piece, end - 1):
                end -= 1
            footer = [f"Skipped row {row} below the table." for row in piece.index[end:]]
            piece = piece.iloc[:end]
            piece.attrs["notes"] = self.notes + footer
            yield piece

    def _data(self, piece: DataFrame) -> DataFrame:
        piece = piece[self.keep]
        # Only a row whose first cell is empty, a name or a remark needs a closer look.
        first = piece.iloc[:, 0]
        odd = piece[first.isna() | (first == self.keep[0]) | first.str.startswith("#")]
        if odd.empty:
            return piece
        skip = odd.isna().all(axis=1)
        if self.valued:
            skip |= (odd == self.keep).all(axis=1)  # files joined end to end repeat the header
        if len(self.keep) > 1:
            skip |= odd.iloc[:, 1:].isna().all(axis=1) & odd.iloc[:, 0].str.startswith("# ")
        return piece.drop(index=odd.index[skip])

    def _is_footer(self, piece: DataFrame, position: int) -> bool:
        cells = piece.iloc[position].dropna()
        column, text = cells.index[0], cells.iloc[0]
        if len(self.keep) == 1 or looks_like_value(text) or text.casefold() in NO_VALUE:
            return text == "```"
        if len(cells) == 1 and (column in self.valued or _REMARK.match(text)):
            return True
        return bool(_TOTAL.fullmatch(text)) and (piece[column] == text).sum() == 1


def find_structure(head: dict[int, Row], layout: Layout, separator: str | None = None) -> Structure:
    """Read the structure off a file's first rows, given by row number."""
    rows = {number: row for number, row in head.items() if any(row)}
    if not rows:
        raise UserError("The file is empty.")
    search = _Search(rows, separator)
    top = search.header(layout)
    if top is None:
        start = search.first_row()
        header = [""] * search.width
        if layout.header is None:
            search.refuse_short_header(start)
    else:
        top, start = search.with_units(top)
        header = search.names(top)
    names = unique_names(header)
    body = [row for number, row in rows.items() if number >= start]
    used = {j for row in body for j, cell in enumerate(row) if cell}
    if top is None:  # positions are all that names these columns, so only the tail may go
        keep = names[: max(used) + 1] if len(body) > 5 else names
    else:
        keep = [name for j, name in enumerate(names) if header[j] or j in used]
    skipped = [number for number in rows if number < start and number != top]
    notes = [f"Skipped rows above the data: {listing(skipped, 5)}."] if skipped else []
    if top is None and layout.header is None:
        notes.append("Found no header, so columns are numbered. data.header=true overrides this.")
    valued = {names[j] for j in search.valued if j < len(names)}
    return Structure(names, keep or names, valued, start, notes)


class _Search:
    """Judges each row against the later half of the rows, which is taken to be data."""

    def __init__(self, rows: dict[int, Row], separator: str | None) -> None:
        self.rows, self.separator = rows, separator
        later = list(rows.values())[len(rows) // 2 :]
        widths = Counter(map(len, later))
        self.width = max(widths, key=lambda width: (widths[width], width))
        check_shape(0, max(map(len, rows.values())))
        self.body = [row for row in later if len(row) == self.width][-50:]
        self.typical = median_low(_filled(row) for row in self.body)
        self.valued = [j for j in range(self.width) if self._holds_values(j)]

    def header(self, layout: Layout) -> int | None:
        if layout.header is False:
            return None
        known = {loosely(name) for name in layout.names}
        data = next((n for n in self.rows if self._is_data(n)), max(self.rows) + 1)
        for number in (n for n in self.rows if known and n <= data):
            if 2 * len(known & set(map(loosely, self.rows[number]))) > len(known):
                return number
        labels = [n for n in self.rows if self._is_label(n)]
        above = [n for n in labels if n < data]
        # Settings above a table can pass for data, but a blank row then sets the header apart.
        for number in (n for n in labels if data < n < max(self.rows) / 2):
            repeated = any(self.rows[n] == self.rows[number] for n in above)
            if number - 1 not in self.rows and not repeated:
                return number
        if above:
            return above[-1]
        first = self.first_row()
        return first if layout.header or self._could_name(first) else None

    def first_row(self) -> int:
        fitting = (n for n, row in self.rows.items() if self._fits(row) and not self._is_title(n))
        return next(fitting, min(self.rows))

    def with_units(self, number: int) -> tuple[int, int]:
        """The header and the first data row, given a row that holds either names or units."""
        if number - 1 in self.rows and self._is_label(number - 1) and self._is_units(number):
            upper, lower = self.rows[number - 1], self.rows[number]
            if _filled(upper) >= _filled(lower):
                return number - 1, number + 1
        below = number + 1
        has_units = below in self.rows and self.valued and not self._count(below)[0]
        return number, below + bool(has_units and self._is_units(below) and below < max(self.rows))

    def names(self, number: int) -> Row:
        names = list(self.rows[number])
        if self.separator == " ":
            names = re.split(r"\0(?![\[(])", "\0".join(names))  # "load (kg)" is one name
            names = [name.replace("\0", " ") for name in names]
            if len(names) == self.width + 1 and re.fullmatch(r"[#%]+|\w+:", names[0]):
                del names[0]
        names[0] = re.sub(r"^# (?!of )", "", names[0])  # as numpy.savetxt writes a header
        # R leaves its row names without a header cell. After commas, a decimal comma is as likely.
        if len(names) == self.width - 1 and self.separator != "," and self.body[-1][-1]:
            names.insert(0, "")
        return names

    def refuse_short_header(self, start: int) -> None:
        above = self.rows.get(start - 1, [])
        words = len(above) > 1 and all(above) and not any(map(looks_like_value, above))
        if words and self.separator == "," and len(above) < self.width and above[0][0] != "#":
            raise UserError(
                f"Row {start - 1} has {len(above)} names, but row {start} has {self.width} cells. "
                "Put quotes around numbers with a decimal comma or, if that row is a title, "
                "add data.header=false."
            )

    def _holds_values(self, j: int) -> bool:
        cells = [row[j] for row in self.body if row[j].casefold() not in NO_VALUE]
        if not cells:  # nothing but gaps further down
            return any(looks_like_value(row[j]) for row in self.rows.values() if j < len(row))
        return 2 * sum(map(looks_like_value, cells)) > len(cells)

    def _count(self, number: int) -> tuple[int, int]:
        """How many values and how many words a row has in the columns that hold values."""
        row = self.names(number) if self.separator == " " else self.rows[number]
        cells = [row[j] for j in self.valued if j < len(row) and row[j].casefold() not in NO_VALUE]
        values = sum(map(looks_like_value, cells))
        return values, len(cells) - values

    def _fits(self, row: Row) -> bool:
        if self.separator == " ":
            return len(row) == self.width
        return 2 * len(row) > self.width

    def _is_title(self, number: int) -> bool:
        row = self.rows[number]
        sparse = _filled(row) < min(self.typical, 2) and not self._count(number)[0]
        return sparse or row[0].startswith("```")

    def _is_data(self, number: int) -> bool:
        row = self.rows[number]
        if not self._fits(row) or _filled(row) < min(self.typical, 3):
            return False
        values, words = self._count(number)
        return values > words or not self.valued

    def _is_label(self, number: int) -> bool:
        row = self.names(number)
        if not self._fits(row) or 2 * _filled(row) <= self.typical:
            return False
        values, words = self._count(number)
        return words > values

    def _is_units(self, number: int) -> bool:
        cells = [cell for cell in self.rows[number] if cell]
        return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells)

    def _could_name(self, number: int) -> bool:
        """Whether a table's first row is its header, though it is not plainly one."""
        row = self.rows[number]
        values, words = self._count(number)
        others = [other for n, other in self.rows.items() if n > number and other != row]
        if values and not words:  # pandas numbers the columns of an array
            counts = [cell for cell in row if cell] == [str(j) for j in range(_filled(row))]
            return counts and len(row) > 2 and any("." in other[-1] for other in others)
        recurs = any(a and a == b for other in others for a, b in zip(row, other, strict=False))
        return bool(words) or not recurs


def _filled(row: Row) -> int:
    return sum(map(bool, row))
