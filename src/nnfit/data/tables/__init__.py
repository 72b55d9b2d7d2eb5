"""Users' own tables: from a file as it was saved to encoded rows."""

from nnfit.data.tables.layout import Layout, find_column
from nnfit.data.tables.reading import read_table, stream_table

__all__ = ["Layout", "find_column", "read_table", "stream_table"]
