"""How columns are named and found."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pandas import DataFrame

from nnfit.errors import UserError

ENCODING = "cp1252"


class Hints(NamedTuple):
    """What a file is expected to be like. Unlike a `Layout`, they give way to what it shows."""

    names: tuple[str, ...] = ()  # of columns that it needs, by which its header is recognised
    sheet: str | int | None = None
    separator: str | None = None
    encoding: str | None = ENCODING  # beside Unicode; None allows any

    def count_in(self, cells: Iterable[str]) -> int:
        return len(set(map(loosely, self.names)) & set(map(loosely, cells)))


def find_column(frame: DataFrame, wanted: str | int, key: str) -> str:
    """The column that the option `key` means: a name, a position counted from 1, or "last"."""
    names = list(frame)
    if (name := match_name(str(wanted), names)) is not None:
        return name
    place = str(len(names)) if wanted == "last" else str(wanted)
    if place.isdecimal() and 1 <= int(place) <= len(names):
        return names[int(place) - 1]
    hint = " If the names are on another line, give its number as data.header."
    if "," in place and all(match_name(part, names) for part in place.split(",")):
        hint = f" Several columns are written [{place}]."
    raise UserError(f"{key}={wanted} is not a column. Choose from: {listing(names)}.{hint}")


def handle(frame: DataFrame, name: str) -> str:
    """How to give a column in an override: by position, where its name would need quoting."""
    return name if name.isascii() and name.isidentifier() else str(list(frame).index(name) + 1)


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    """`wanted` itself, or the only name that differs from it just in case and spacing."""
    alike = [wanted] if wanted in names else [n for n in names if loosely(n) == loosely(wanted)]
    return alike[0] if len(alike) == 1 else None


def loosely(name: str) -> str:
    return re.sub(r"^#(?=.)|[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def unique_names(header: Iterable[object]) -> list[str]:
    """Column names as text. A blank one becomes `column_N`, and a repeat gains its position."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = " ".join(str(cell).split()) or f"column_{position}"
        while name in names:
            name += f"_{position}"
        names[name] = None
    return list(names)


def with_text_names(frame: DataFrame) -> DataFrame:
    return frame.set_axis(unique_names(frame.columns), axis="columns")


def headerless(names: Sequence[str]) -> bool:
    """Whether the names only count the columns, in this package's way or in pandas'."""
    counted = [str(position) for position in range(len(names))]
    return list(names) in (unique_names([""] * len(names)), counted)


def listing(items: Sequence[object], most: int = 40) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def several(option: Any) -> tuple:
    """An option that takes one value or a list, as a tuple."""
    return () if option is None else option if isinstance(option, tuple) else (option,)
