"""Text files: cells between commas, semicolons, tabs, bars or runs of spaces."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
from pandas import DataFrame, RangeIndex
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from nnfit.config import Layout
from nnfit.data.tables import limits
from nnfit.data.tables.cells import looks_like_value
from nnfit.data.tables.layout import Hints
from nnfit.data.tables.structure import HEAD, Row, Structure, find_structure
from nnfit.errors import UserError

BLOCK = 1 << 23  # characters parsed at a time
ONE_COLUMN = "\x1f"  # a separator that no text holds
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def stream_text(path: Path, layout: Layout, hints: Hints) -> Iterator[DataFrame]:
    encoding = encoding_of(path, layout, hints)
    rest = blocks(path, encoding)
    first = next(rest, "")
    lines = list(islice(io.StringIO(first), HEAD + (layout.header or 0)))
    separator = _separator(lines, layout, hints)
    structure = find_structure(dict(_records(lines, 1, separator)), layout, hints, separator)
    if not (layout.encoding or encoding.lower().startswith("utf")):
        structure.notes.append(f"Read the text as {encoding}. data.encoding names another.")
    body = "".join(first.split("\n", structure.start - 1)[structure.start - 1 :])

    def pieces() -> Iterator[DataFrame]:
        start = structure.start
        for block in filter(None, chain([body], rest)):
            yield _parse(block, start, separator, structure)
            start += block.count("\n")

    for piece in structure.tidy(pieces()):
        piece.attrs["separator"] = separator
        yield piece


def encoding_of(path: Path, layout: Layout, hints: Hints) -> str:
    """Short files fit most one-byte encodings, so only one of those is a candidate."""
    import chardet

    with pa.input_stream(path) as raw:
        candidates = ["ascii", *UNICODE, hints.encoding] if hints.encoding else None
        found = chardet.detect(raw.read(200_000), include_encodings=candidates)["encoding"]
    return layout.encoding or ("utf-8" if found in (None, "ascii") else str(found))  # so far


def blocks(path: Path, encoding: str) -> Iterator[str]:
    """Runs of whole lines that do not end inside a quoted cell."""
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding) as file:
            while block := file.read(BLOCK).removeprefix("\ufeff"):
                rest = [file.readline(limits.MAX_LINE)]
                if len(rest[0]) == limits.MAX_LINE:
                    raise UserError(f"A line has more than {limits.MAX_LINE:,} characters.")
                quotes = block.count('"') + rest[0].count('"')
                while quotes % 2 and len(rest) < 1000:  # a stray quote is never closed
                    rest.append(file.readline(limits.MAX_LINE))
                    quotes += rest[-1].count('"')
                block = "".join([block, *rest]).replace("\0", "").removesuffix("\x1a")
                yield block if block.endswith("\n") else block + "\n"
    except (UnicodeError, LookupError) as error:
        fix = "Name its encoding, as in data.encoding=cp1252, or save it as UTF-8."
        raise UserError(f"It cannot be read as {encoding} text ({error}). {fix}") from None


def _separator(lines: list[str], layout: Layout, hints: Hints) -> str:
    said, trained = (_SPELLED.get(s or "", s) for s in (layout.separator, hints.separator))
    if said is not None:
        if len(said) != 1 or not said.isascii() or said in '"\r\n\0':
            fix = "Give one character, or one of: tab, space, comma, semicolon."
            raise UserError(f"data.separator={layout.separator} is not allowed. {fix}")
        return said
    if lines and (declared := re.fullmatch(r"sep=([,;\t|])\n", lines[0])):  # Excel's convention
        return declared[1]
    from clevercsv import Detector

    lines = [line for line in lines if line.strip()]
    sample = [line[:1000].strip(" \n") + "\n" for line in lines[-30:]]  # titles lie further up
    dialect = Detector().detect("".join(sample), delimiters=",;\t| ") if sample else None
    if lines and hints.count_in([lines[0].strip('"\n')]) and "\t" not in lines[-1]:
        return ONE_COLUMN  # the first line is a name, whatever the others hold
    for separator in filter(None, [trained, getattr(dialect, "delimiter", ""), *"\t;,| "]):
        rows = [row for _, row in _records(lines, 1, separator)]
        # Where tabs and spaces together line the columns up, a cell has several numbers.
        last = rows[-1] if rows and separator == "\t" else []
        if any("  " in cell and all(map(looks_like_value, cell.split())) for cell in last):
            return " "
        if _splits(rows, separator) and not (separator == "," and _is_decimal(lines, layout)):
            return separator
    return ONE_COLUMN


def _splits(rows: list[Row], separator: str) -> bool:
    """Whether the separator makes a table of the rows, and does not just occur in their text."""
    later = rows[len(rows) // 2 :]
    if separator != " ":
        return 2 * sum(len(row) > 1 for row in later) >= max(len(later), 1)
    if not later or all(row[0].endswith((",", ";", "|")) for row in later if row):
        return False  # the spaces only follow another separator
    width, count = Counter(map(len, later)).most_common(1)[0]
    one_name = len(rows[0]) == 1 and looks_like_value(" ".join(later[0])) and ":" in later[0][-1]
    has_values = any(looks_like_value(cell) for cell in later[-1])
    regular = count >= 0.6 * len(later) if has_values else {len(row) for row in rows} == {width}
    return width > 1 and regular and not one_name


def _is_decimal(lines: list[str], layout: Layout) -> bool:
    """Whether the commas lie inside the numbers of a single column."""
    numbers = [re.fullmatch(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?", line.strip()) for line in lines]
    named = "," not in lines[0] or (layout.decimal == "," and bool(numbers[0]))
    return named and all(numbers[1:])


def _records(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, Row]]:
    """Each record with the number of its first line."""
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    done = 0
    while done < len(lines):
        offset, rest = done, map(lines.__getitem__, range(done, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        with suppress(csv.Error):
            for cells in reader:
                # Quotes do not join lines that are whole rows. Prose has commas, so it takes more.
                joined = lines[done : offset + reader.line_num]
                many = len(joined) > (3 if separator in ", " else 1) and len(cells) > 1
                if many and all(x.count(separator) == len(cells) - 1 for x in joined if x.strip()):
                    break
                yield start + done, [cell.strip() for cell in cells]
                done = offset + reader.line_num
        if done < len(lines):  # a stray quote is part of the text, and must not swallow later rows
            yield start + done, [cell.strip() for cell in lines[done].split(separator)]
            done += 1


def _parse(block: str, start: int, separator: str, structure: Structure) -> DataFrame:
    """Arrow parses a block of regular rows. Python's reader, which is slower, takes the others."""
    if separator == " ":
        block = "".join(" ".join(line.split()) + "\n" for line in io.StringIO(block))
    names, width = structure.names[: structure.width], len(structure.names)
    types = dict.fromkeys(names, pa.large_string())
    if separator == " " or f'{separator} "' not in block:
        with suppress(pa.ArrowInvalid):
            table = read_csv(
                pa.py_buffer(block.encode()),
                ReadOptions(column_names=names, block_size=8 * BLOCK),
                ParseOptions(delimiter=separator, ignore_empty_lines=False),
                ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
            )
            if len(table) == block.count("\n"):
                frame = table.to_pandas().set_axis(RangeIndex(start, start + len(table)))
                frame = frame.reindex(columns=structure.names).astype("str")
                if any(space in block for space in {" ", "\t"} - {separator}):
                    frame = frame.apply(lambda cells: cells.str.strip(" \t")).replace("", None)
                # An empty line is a row only where a row of gaps would have no separator.
                whole = width == 1 or not table.column(0).null_count
                return frame if whole else frame[list(map(bool, block.split("\n")[:-1]))]
    records = _records(list(io.StringIO(block)), start, separator)
    filled = ((n, row) for n, row in records if any(row) or row[1:] or width == 1)
    rows = {number: _pad(row, number, structure, separator) for number, row in filled}
    return DataFrame(rows.values(), list(rows), structure.names, dtype="str").replace("", None)


def _pad(row: Row, number: int, structure: Structure, separator: str) -> Row:
    width = len(structure.names)
    if len(row) != width and row and re.match(r"#( |$)", row[0]):
        row = ["# a comment"]
    # Between spaces, nothing shows which of a short row's cells is the absent one.
    short = separator == " " and len(row) < structure.width and any(map(looks_like_value, row))
    if short or any(row[width:]):
        raise UserError(
            f"Row {number} has {len(row)} cells, but the table has {width} columns. Put quotes "
            "around a cell that holds the separator, write NA for a gap, or set data.separator."
        )
    return (row + [""] * width)[:width]
