"""A file -> a DataFrame whose index is the row number that an editor or spreadsheet shows.

Cells of text files and workbooks stay text, as they were spelled, and an empty cell is NaN.
Parquet keeps its own types. Errors name the file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pandas import DataFrame

from nnfit.data.tables import limits
from nnfit.data.tables.delimited import count_lines, stream_text
from nnfit.data.tables.layout import Layout, with_text_names
from nnfit.data.tables.structure import HEAD
from nnfit.data.tables.workbook import stream_workbook
from nnfit.errors import UserError

PIECE = 2_000_000  # cells of Parquet at a time


def read_table(path: Path | str, layout: Layout) -> DataFrame:
    """The whole table. `attrs["notes"]` says what was skipped or assumed."""
    path = Path(path).expanduser()
    with blaming(path):
        kind = _kind(path)
        if kind == "text":
            limits.check_bytes(path.stat().st_size, limits.MAX_TEXT_BYTES)
        stream = _READERS[kind](path, layout)
        pieces = [next(stream)]
        limits.check_shape(_least_rows(path, kind), pieces[0].shape[1])
        pieces.extend(stream)
        frame = pd.concat(pieces)
        limits.check_shape(*frame.shape)
    frame.attrs["notes"] = pieces[-1].attrs.get("notes", [])
    return frame


def stream_table(path: Path | str, layout: Layout) -> Iterator[DataFrame]:
    """The table in one or more pieces, with no limit on its rows. A workbook is one piece."""
    path = Path(path).expanduser()
    with blaming(path):
        yield from _READERS[_kind(path)](path, layout)


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except (UserError, pa.ArrowException) as error:
        raise UserError(f"{path}: {error}") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}.") from None


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        magic = file.read(4)
    zip_or_ole = magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
    return "parquet" if magic == b"PAR1" else "workbook" if zip_or_ole else "text"


def _least_rows(path: Path, kind: str) -> int:
    """A lower bound that costs no memory, so that a table past the limits is never loaded."""
    if kind == "parquet":
        from pyarrow.parquet import read_metadata

        return int(read_metadata(path).num_rows)
    return count_lines(path) - HEAD if kind == "text" else 0


def _stream_parquet(path: Path, layout: Layout) -> Iterator[DataFrame]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        schema = file.schema_arrow
        limits.check_shape(0, len(schema))
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        batches = file.iter_batches(PIECE // max(len(names), 1), columns=names)
        start = 1
        for batch in batches if file.metadata.num_rows else [schema.empty_table().select(names)]:
            # With pandas' default types, one gap would turn a column of integers into floats.
            frame = batch.to_pandas(ignore_metadata=True, types_mapper=_integers)
            yield with_text_names(frame).set_axis(pd.RangeIndex(start, start + len(frame)))
            start += len(frame)


def _integers(kind: pa.DataType) -> pd.ArrowDtype | None:
    return pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None


_READERS = {"text": stream_text, "workbook": stream_workbook, "parquet": _stream_parquet}
