"""The largest and smallest tables that are accepted for training."""

from pathlib import Path

from nnfit.errors import UserError

MIN_ROWS = 5
MAX_ROWS = 20_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 500_000_000
MAX_CLASSES = 1_000
MAX_LEVELS = 10_000  # of a category; the rarest beyond that count as one
MAX_BYTES = 4 * 10**9
MAX_WORKBOOK_BYTES = 200 * 10**6  # a workbook is unpacked whole, to many times its size
MAX_LINE = 4_000_000  # characters


def check_shape(rows: int, columns: int) -> None:
    sizes = {"columns": (columns, MAX_COLUMNS), "rows": (rows, MAX_ROWS)}
    for noun, (count, limit) in (sizes | {"cells": (rows * columns, MAX_CELLS)}).items():
        if count > limit:
            raise UserError(f"The table has more than {limit:,} {noun}, which is the limit.")


def check_bytes(path: Path, limit: int) -> None:
    if path.expanduser().stat().st_size > limit:
        raise UserError(f"It has more than {limit / 1e6:,.0f} MB, the limit for its format.")
