"""Numbers, names and tables as plain text."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

MISSING = "-"
WIDTH = 100
# Controls, line separators, overrides of the writing direction, and the surrogates of a bad path.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A spreadsheet runs a cell that starts like this, unless it is one signed number, date or time.
FORMULA = r"^(?:[ \n]*[=@+-]|[\t\r])"
SIGNED = r"^ *[+-](?:[0-9 .,:']*[0-9][0-9 .,:']*(?:[eE][+-]?[0-9]+)? ?%?)?$"


def is_finite(value: object) -> bool:
    """False for None too, which is what a NaN becomes in metrics.json."""
    return isinstance(value, int | float) and math.isfinite(value)


def number(value: float | None, digits: int = 5) -> str:
    """`digits` significant digits, with trailing zeros kept so that columns read evenly."""
    if value is None or not math.isfinite(value):
        return MISSING
    return f"{value:#.{digits}g}".removesuffix(".") if value else "0"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def printable(text: str) -> str:
    """Spell out the characters that would move the cursor, restyle or reorder the text."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def as_text(cell: str) -> str:
    """Put an apostrophe before a CSV cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if re.match(FORMULA, cell) and not re.fullmatch(SIGNED, cell) else cell


def column_as_text(cells: pa.Array) -> pa.Array:
    """`as_text` for a whole column of strings at once."""
    import pyarrow.compute as pc

    guarded = pc.replace_substring_regex(cells, FORMULA, r"'\0", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(cells, SIGNED), cells, guarded)


def clipped(text: str, width: int) -> str:
    """A name for a tight place. It loses its middle, since names often differ at the end."""
    text = printable(text)
    if len(text) <= width:
        return text
    tail = width // 3
    return f"{text[: width - tail - 1]}…{text[-tail:]}"


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(rows: Sequence[Sequence[str]], align: str) -> str:
    """Lay out `rows`, with a `<` or a `>` in `align` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats, strict=True)).rstrip() for row in cells)
