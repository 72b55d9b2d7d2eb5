"""A file -> a DataFrame whose index is the row number that an editor or spreadsheet shows.

Cells of a text file stay text, and those of other formats keep their types. An empty one is NaN.
`attrs` has the `layout`, and `notes` on what was skipped or assumed. Errors name the file.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pandas import DataFrame
from pyarrow.types import is_integer

from nnfit.config import Layout
from nnfit.data.tables import limits
from nnfit.data.tables.delimited import stream_text
from nnfit.data.tables.layout import Hints, with_text_names
from nnfit.data.tables.workbook import stream_workbook
from nnfit.errors import UserError

PIECE = 2_000_000  # cells of Parquet at a time
# How a file of each format begins. Those without a reader are here to be refused by name.
FORMATS = {
    "Parquet": rb"PAR1",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "JSON Lines": rb'\{\s*".*\}\s*(?:\n|$)|\{".{60000}',
    "one JSON document, and not JSON Lines": rb'\s*(?:\[\s*[{\[]|\{\s*")',
    "ARFF": rb"(?i)(?:%.*\n|\s)*@relation\s",
    "a file of ratings separated by ::": rb"\w+::\w+::",
    "XML or HTML": rb"(?i)\s*<(?:\?xml|!doctype|html|table)",
    "an SQLite database": rb"SQLite format",
    "HDF5, NetCDF, MATLAB or TDMS data": rb"TDSm|\x89HDF|CDF[\x01\x02]|MATLAB \d",
    "Feather or NumPy data, or a pickle": rb"ARROW1|FEA1|\x93NUMPY|\x80[\x02-\x05]",
    "SPSS, Stata, SAS or R data": rb"\$FL[23]|<stata_dta>|\x00{12}\xc2\xea|RD[XA]\d",
    "a PDF or an image": rb"%PDF|\x89PNG|\xff\xd8\xff",
    "compressed, but not as .gz, .bz2 or .zst": rb"\x1f\x8b|\xfd7zXZ|7z\xbc\xaf|Rar!",
}


def read_table(path: Path | str, layout: Layout, hints: Hints) -> DataFrame:
    """The whole table."""
    pieces = []
    for piece in stream_table(path, layout, hints):
        pieces.append(piece)
        with blaming(path):
            limits.check_bytes(Path(path), limits.MAX_BYTES)
            limits.check_shape(sum(map(len, pieces)), piece.shape[1])
    frame = pd.concat(pieces)
    frame.attrs = pieces[-1].attrs
    return frame


def stream_table(path: Path | str, layout: Layout, hints: Hints) -> Iterator[DataFrame]:
    """The table in one or more pieces, with no limit on its rows. A workbook is one piece."""
    with blaming(path := Path(path).expanduser()):
        if (name := format_of(path)) not in _READERS:
            raise UserError(f"It is {name}. Save it as CSV, JSON Lines, Parquet or a workbook.")
        for piece in _READERS[name](path, layout, hints):
            piece.attrs["layout"] = layout
            yield piece


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except (UserError, pa.ArrowException) as error:
        raise UserError(f"{path}: {error}") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}.") from None


def format_of(path: Path) -> str:
    with path.open("rb"), pa.input_stream(path) as file:  # Python words the errors of opening
        start = file.read(1 << 16).removeprefix(b"\xef\xbb\xbf")
    return next((name for name, magic in FORMATS.items() if re.match(magic, start)), "text")


def _stream_parquet(path: Path, layout: Layout, hints: Hints) -> Iterator[DataFrame]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        schema = file.schema_arrow
        limits.check_shape(0, len(schema))
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        start, batches = 1, file.iter_batches(PIECE // max(len(names), 1), columns=names)
        for batch in batches if file.metadata.num_rows else [schema.empty_table()]:
            yield _frame(batch, start)
            start += len(batch)


def _stream_json(path: Path, layout: Layout, hints: Hints) -> Iterator[DataFrame]:
    from pyarrow.json import ReadOptions, read_json

    limits.check_bytes(path, limits.MAX_BYTES)
    with pa.input_stream(path) as file:
        yield _frame(read_json(file, ReadOptions(block_size=2 * limits.MAX_LINE)), 1)


def _frame(batch: pa.RecordBatch | pa.Table, start: int) -> DataFrame:
    # With pandas' default types, one gap would turn a column of integers into floats.
    integers = {kind: pd.ArrowDtype(kind) for kind in batch.schema.types if is_integer(kind)}
    frame = with_text_names(batch.to_pandas(ignore_metadata=True, types_mapper=integers.get))
    return frame.set_axis(pd.RangeIndex(start, start + len(frame)))


_READERS = {"text": stream_text, "workbook": stream_workbook}
_READERS |= {"Parquet": _stream_parquet, "JSON Lines": _stream_json}
