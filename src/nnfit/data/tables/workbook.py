"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from pandas import DataFrame

from nnfit.data.tables import limits
from nnfit.data.tables.layout import Layout, listing, match_name
from nnfit.data.tables.structure import HEAD, find_structure
from nnfit.errors import UserError

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook


def stream_workbook(path: Path, layout: Layout) -> Iterator[DataFrame]:
    from python_calamine import CalamineError, CalamineWorkbook

    limits.check_bytes(path.stat().st_size, limits.MAX_WORKBOOK_BYTES)
    try:
        # Given a path, calamine would trust its extension.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet, notes = _choose(book, layout)
            limits.check_shape(sheet.height, sheet.width)
            cells = sheet.to_python()
    except CalamineError as error:
        raise UserError(f"It is not a workbook that can be read ({error}).") from None
    top = sheet.start[0] + 1 if sheet.start else 1
    rows = {number: [_text(cell) for cell in row] for number, row in enumerate(cells, top)}
    structure = find_structure(dict(islice(rows.items(), HEAD)), layout)
    structure.notes.extend(notes)
    frame = DataFrame(rows.values(), list(rows), structure.names, dtype="str")
    return structure.tidy(iter([frame.loc[structure.start :].replace("", None)]))


def _choose(book: "CalamineWorkbook", layout: Layout) -> tuple["CalamineSheet", list[str]]:
    """The sheet asked for or else the largest, since notes and summaries often come first."""
    names = book.sheet_names
    read = partial(book.get_sheet_by_name, load_merged_cells=False)
    if layout.sheet is not None:
        if name := match_name(str(layout.sheet), names):
            return read(name), []
        if isinstance(layout.sheet, int) and 1 <= layout.sheet <= len(names):
            return read(names[layout.sheet - 1]), []
        if not layout.names:  # only the training file has to have that sheet
            raise UserError(
                f"data.sheet={layout.sheet} is not a sheet. Choose from: {listing(names)}."
            )
    sheets = [sheet for sheet in map(read, names) if sheet.height]
    if not sheets:
        raise UserError("The workbook is empty.")
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    others = listing([sheet.name for sheet in sheets if sheet is not largest])
    note = f"Read the largest sheet, {largest.name}. data.sheet chooses another: {others}."
    return largest, [note] if others else []


def _text(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(cell).strip()
    return repr(cell).removesuffix(".0")
