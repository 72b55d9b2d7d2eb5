"""Users' own tables: from a file as it was saved to encoded rows."""

from nnfit.data.tables.columns import Column
from nnfit.data.tables.encoder import TableEncoder
from nnfit.data.tables.layout import Layout, find_column
from nnfit.data.tables.loading import load
from nnfit.data.tables.reading import read_table, stream_table
from nnfit.data.tables.scaler import TableScaler
from nnfit.data.tables.targets import encode_targets, read_targets

__all__ = [
    "Column",
    "Layout",
    "TableEncoder",
    "TableScaler",
    "encode_targets",
    "find_column",
    "load",
    "read_table",
    "read_targets",
    "stream_table",
]
