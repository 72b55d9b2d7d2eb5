"""Excel and OpenDocument workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any, BinaryIO

from pandas import DataFrame

from nnfit.config import Layout
from nnfit.data.tables import limits
from nnfit.data.tables.layout import Hints, listing, match_name
from nnfit.data.tables.numeric import Percent
from nnfit.data.tables.structure import HEAD, find_structure
from nnfit.errors import UserError


def stream_workbook(path: Path, layout: Layout, hints: Hints) -> Iterator[DataFrame]:
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

    limits.check_bytes(path, limits.MAX_WORKBOOK_BYTES)
    try:
        # Given a path, calamine would trust its extension.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet, notes = _choose(book, layout, hints)
            limits.check_shape(sheet.height, sheet.width)
            cells: list[list[Any]] = sheet.to_python(empty_as_none=True)
            top, left = sheet.start or (0, 0)
            for row, column in _percentages(file, sheet.name):
                cells[row - top][column - left] = Percent(cells[row - top][column - left])
            with suppress(MergedCellsNotSupported):  # as in OpenDocument
                merging = book.get_sheet_by_name(sheet.name, load_merged_cells=True)
                _unmerge_(cells, merging.merged_cell_ranges, top, left)
    except CalamineError as error:
        raise UserError(f"It is an archive, but no workbook that can be read ({error}).") from None
    head = islice(enumerate(cells, top + 1), HEAD + (layout.header or 0))
    structure = find_structure({n: list(map(_text, row)) for n, row in head}, layout, hints, "")
    structure.notes.extend(notes)
    frame = DataFrame(cells, range(top + 1, top + 1 + len(cells)), structure.names, dtype=object)
    for piece in structure.tidy(iter([frame.loc[structure.start :]])):
        plain = (name for name in piece if Percent not in set(map(type, piece[name])))
        yield piece.assign(**{name: piece[name].dropna().infer_objects() for name in plain})


def _choose(book: Any, layout: Layout, hints: Hints) -> tuple[Any, list[str]]:
    """The sheet asked for, or else the largest visible one with the columns that are needed."""
    from python_calamine import SheetVisibleEnum

    def named(wanted: Any, names: list[str]) -> str | None:
        return match_name(str(wanted), names) or dict(enumerate(shown, 1)).get(wanted)

    def rank(sheet: Any) -> tuple[int, bool, int]:
        found = hints.count_in(_text(cell) for row in sheet.to_python(nrows=HEAD) for cell in row)
        return found, sheet.name == named(hints.sheet, shown), sheet.height * sheet.width

    read = partial(book.get_sheet_by_name, load_merged_cells=False)
    shown = [tab.name for tab in book.sheets_metadata if tab.visible == SheetVisibleEnum.Visible]
    if layout.sheet is not None:
        if name := named(layout.sheet, book.sheet_names):
            return read(name), []
        raise UserError(f"data.sheet={layout.sheet} is not a sheet. Choose from: {listing(shown)}.")
    sheets = [sheet for sheet in map(read, shown) if sheet.height]
    if not sheets:
        raise UserError("The workbook has no visible sheet with cells.")
    best = max(sheets, key=rank)
    others = [sheet.name for sheet in sheets if sheet is not best]
    others += [f"{name} (hidden)" for name in book.sheet_names if name not in shown]
    note = f"Read the sheet {best.name}. data.sheet chooses another: {listing(others)}."
    return best, [note] if others else []


def _unmerge_(cells: list[list[Any]], ranges: list, top: int, left: int) -> None:
    """Give each cell of a merged range its value. A title, alone in its row, is not spread."""
    for (first, start), (last, stop) in ranges:
        rows, columns = cells[first - top : last - top + 1], range(start - left, stop - left + 1)
        if first >= top and rows and 0 <= columns[0] < len(rows[0]):
            alone = sum(cell is not None for cell in rows[0]) == 1
            for row, column in product(rows, columns[: 1 if alone else len(rows[0]) - columns[0]]):
                row[column] = rows[0][columns[0]]


def _percentages(file: BinaryIO, sheet: str) -> Iterator[tuple[int, int]]:
    """Where an .xlsx shows numbers as percentages. Only openpyxl tells, and it is slow."""
    styles = zipfile.Path(file, "xl/styles.xml") if zipfile.is_zipfile(file) else None
    formats = styles.read_bytes() if styles and styles.exists() else b""
    if re.search(rb'numFmtId="(9|10)"|formatCode="[^"]*%', formats):
        from openpyxl import load_workbook

        with warnings.catch_warnings(action="ignore"):  # of features that it does not read
            tab = load_workbook(file, read_only=True, data_only=True)[sheet]
            tab.reset_dimensions()  # which some programs write wrongly
            for cell in (cell for row in tab.rows for cell in row):
                number = type(cell.value) in (int, float)
                if number and "%" in re.sub(r'".*?"|\\.', "", cell.number_format):
                    yield cell.row - 1, cell.column - 1


def _text(cell: object) -> str:
    text = "" if cell is None else str(cell).strip()
    return text.removesuffix(".0") if isinstance(cell, float) else text
