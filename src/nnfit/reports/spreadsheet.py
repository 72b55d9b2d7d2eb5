"""CSV files in which the user's text stays text."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from nnfit.reports.text import as_text, column_as_text
from nnfit.runs.files import replacing


def write_csv(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """Write the frames one under another."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        for number, frame in enumerate(frames):
            names = [as_text(str(name)) for name in frame.columns]
            table = pa.table([_cells(cells) for _, cells in frame.items()], names)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not number))


def _cells(cells: pd.Series) -> pa.Array:
    if cells.dtype.kind in "iuf":
        return pa.array(cells, from_pandas=True)
    if cells.dtype == object:  # from a workbook or Parquet, a cell may hold anything
        cells = cells.map(str, na_action="ignore")
    return column_as_text(pa.array(cells.astype("str"), pa.large_string(), from_pandas=True))
