"""How a model that was stored in format 1 reads a table, so that it predicts as it did."""

from msgspec.structs import replace
from pandas import Series

from nnfit.config import Layout
from nnfit.data.tables import dates
from nnfit.data.tables.cells import Floats, present, sample
from nnfit.data.tables.columns import Column
from nnfit.data.tables.numeric import Numerals, Percent


def read_column(column: Column, cells: Series, layout: Layout, decimal: str) -> Floats:
    """It took marks and the order of dates from the file, and a percentage as it was stored."""
    if column.kind == "date" and layout.dayfirst is None:
        layout = replace(layout, dayfirst=dates.day_comes_first(dates.read_dates(present(cells))))
    if column.kind == "number" and cells.dtype.kind == "O":
        if (numerals := Numerals(sample(cells))).plain is None:
            cells = cells.map(lambda cell: float(cell) if isinstance(cell, Percent) else cell)
            cells = cells.replace(r" ?% ?", "", regex=True)
        own = numerals.decimals or ("" if column.settled else decimal)
        layout = replace(layout, decimal=layout.decimal or (own if own in (",", ".") else None))
    return column.read(cells, layout)
