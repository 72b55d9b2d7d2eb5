import openpyxl
import pytest
import torch

from nnfit.config import Data, Layout
from nnfit.data.tables import load


@pytest.fixture
def save(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.fixture
def fit(save):
    """Load a DataFrame, a file, or the text of a file."""

    def fit(table, target="y", **options):
        if hasattr(table, "columns"):
            return load(Data(name="table", target=target, **options), table)
        path = save(table) if isinstance(table, str) else table
        return load(Data(name="table", path=str(path), target=target, **options))

    return fit


@pytest.fixture
def encode(save):
    """Encode a file, or the text of a file, as `predict` does."""

    def encode(encoder, table, **layout):
        path = save(table, "new.csv") if isinstance(table, str) else table
        return torch.cat([encoder.encode(piece) for piece in encoder.read(path, Layout(**layout))])

    return encode


@pytest.fixture
def workbook(tmp_path):
    """Write sheets of rows. `edit` is given the book before it is saved."""

    def workbook(edit=None, name="book.xlsx", **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        if edit:
            edit(book)
        book.save(tmp_path / name)
        return tmp_path / name

    return workbook
