"""A plain text file to predict, which holds a text per line."""

import re
from collections.abc import Iterator
from pathlib import Path

from pandas import DataFrame, RangeIndex

from nnfit.config import Layout
from nnfit.data.tables.delimited import blocks, encoding_of
from nnfit.data.tables.layout import Hints
from nnfit.data.tables.reading import blaming, format_of
from nnfit.errors import UserError

TABLE_SUFFIXES = {".csv", ".tsv", ".tab"}


def holds_lines(path: Path, layout: Layout, hints: Hints) -> bool:
    """Whether nothing shows the file to be a table: its format, its name, a header or tabs."""
    with blaming(path):
        suffixes = {suffix.lower() for suffix in path.suffixes}
        if format_of(path) != "text" or layout.separator or suffixes & TABLE_SUFFIXES:
            return False
        first = next(blocks(path, encoding_of(path, layout, hints)), "")
    lines = list(filter(None, first.split("\n", 100)[:-1]))
    cells = re.split(r'"?[,;|]"?', lines[0].strip('"')) if lines else []
    has_header = len(cells) > 1 and hints.count_in(cells) and not any(c[:1] == " " for c in cells)
    return not (lines and (has_header or all("\t" in line for line in lines)))


def stream_lines(path: Path, layout: Layout, hints: Hints) -> Iterator[DataFrame]:
    """Each line whole, under the name of the text's column. A first line of that name goes."""
    start = 1
    with blaming(path):
        for block in blocks(path, encoding_of(path, layout, hints)):
            lines = block.split("\n")[:-1]
            frame = DataFrame(
                {hints.names[0]: lines}, RangeIndex(start, start + len(lines)), dtype="str"
            )
            named = hints.count_in(lines[:1]) if layout.header is None else layout.header
            yield frame[int(named) if start == 1 else 0 :]
            start += len(lines)
        if start == 1:
            raise UserError("It is empty.")
