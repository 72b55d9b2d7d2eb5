import zipfile
from xml.sax.saxutils import escape

import pytest

from nnfit.config import Data
from nnfit.data.tables import load

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PACKAGE = "http://schemas.openxmlformats.org/package/2006/relationships"


@pytest.fixture
def save(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.fixture
def fit(save):
    """Load a DataFrame, or the text of a file."""

    def fit(table, target="y", **options):
        if isinstance(table, str):
            return load(Data(name="table", path=str(save(table)), target=target, **options))
        return load(Data(name="table", target=target, **options), table)

    return fit


@pytest.fixture
def workbook(tmp_path):
    """Write the least that makes an .xlsx file, since no dependency writes them."""

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return "<c/>" if value is None else f"<c><v>{value}</v></c>"

    def links(*targets):
        body = "".join(
            f'<Relationship Id="r{n}" Type="{OFFICE}/{kind}" Target="{target}"/>'
            for n, (kind, target) in enumerate(targets)
        )
        return f'<Relationships xmlns="{PACKAGE}">{body}</Relationships>'

    def workbook(**sheets):
        path = tmp_path / "book.xlsx"
        with zipfile.ZipFile(path, "w") as book:
            tabs = "".join(f'<sheet name="{name}" r:id="r{n}"/>' for n, name in enumerate(sheets))
            book.writestr("_rels/.rels", links(("officeDocument", "xl/workbook.xml")))
            book.writestr(
                "xl/workbook.xml",
                f'<workbook xmlns="{MAIN}" xmlns:r="{OFFICE}"><sheets>{tabs}</sheets></workbook>',
            )
            parts = [("worksheet", f"worksheets/{name}.xml") for name in sheets]
            book.writestr("xl/_rels/workbook.xml.rels", links(*parts))
            for name, rows in sheets.items():
                body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
                book.writestr(
                    f"xl/worksheets/{name}.xml",
                    f'<worksheet xmlns="{MAIN}"><sheetData>{body}</sheetData></worksheet>',
                )
        return path

    return workbook
