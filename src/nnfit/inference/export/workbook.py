"""A model as a workbook of live formulas, with no macros.

One row of the first sheet is one prediction: its inputs, its results, and then the steps between
them in columns that are folded away. Users' text is only ever in cells, never in a formula.
"""

import io
import math
import zipfile
from collections.abc import Sequence
from itertools import accumulate
from unicodedata import normalize

from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name as letters

from nnfit.data.tables.columns import Column
from nnfit.errors import UserError
from nnfit.inference.export import arithmetic as terms
from nnfit.inference.export.arithmetic import Vector
from nnfit.inference.export.portable import OutputColumn, Portable, gap_words, heading
from nnfit.runs.files import SIGNATURE

MAX_COLUMNS = 16_384  # Excel's limit
MAX_CELLS = 2_000_000  # formulas, and again weights
USUAL_ROWS, USUAL_CELLS = 200, 100_000
ROW = "#"  # stands for the row's number in a formula
SERIAL_OF_1970 = 25_569
_SIGNS = "\N{NO-BREAK SPACE}\N{MICRO SIGN}\N{OHM SIGN}²³½¼¾º℃℉™…"
_FORMATS = {"category": "@", "date": "yyyy-mm-dd hh:mm", "time": "hh:mm:ss"}


def workbook(model: Portable, rows: int | None = None) -> bytes:
    """`rows` rows get formulas: by default 200, or fewer if the model is large."""
    formulas = _Formulas(model)
    width = len(formulas.cells)
    rows = rows or max(min(USUAL_ROWS, USUAL_CELLS // width), 1)
    _check_size(formulas, rows)
    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True}) as book:
        _write_predictions(book, model, formulas, rows)
        _write_notes(book, model)
        labels, weights = book.add_worksheet("Labels"), book.add_worksheet("Weights")
        for column, texts in enumerate(formulas.lists):
            for row, text in enumerate(texts):
                labels.write_string(row, column, text)
        for row, values in enumerate(formulas.weights):
            for column, value in enumerate(values):
                if math.isfinite(value):
                    weights.write_number(row, column, value)
                else:
                    weights.write_formula(row, column, _number(value), None, "")
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.comment = SIGNATURE.encode()
    return buffer.getvalue()


class _Formulas:
    """The formulas of one row, from its first result on, and what they read on other sheets."""

    def __init__(self, model: Portable) -> None:
        arithmetic, results = model.arithmetic, model.results
        self.inputs = len(model.columns)
        self.lists: dict[tuple[str, ...], int] = {}  # the columns of the sheet Labels
        self.weights: dict[tuple[float, ...], int] = {}  # the rows of the sheet Weights
        steps = [arithmetic.row, *arithmetic.steps]
        *starts, end = accumulate((s.size for s in steps), initial=self.inputs + len(results))
        if end > MAX_COLUMNS:
            raise _too_large(f"{end:,} columns, and a sheet has {MAX_COLUMNS:,}")
        self.starts = dict(zip(steps, starts, strict=True))
        self.cells = [
            *(self.result(result, arithmetic.outputs[result.output]) for result in results),
            *map(self.encoded, model.columns, range(self.inputs), strict=True),
            *(formula for step in arithmetic.steps for formula in self.step(step)),
        ]

    def result(self, result: OutputColumn, vector: Vector) -> str:
        value = self.element(vector, result.position)
        if result.labels:
            value = f"INDEX({self.listed(result.labels)},{value}+1)"
        elif result.output == "out_of_range":
            value = f"{value}<>0"
        elif value == "NA()":  # the model has no interval
            value = '""'
        return f'IF(COUNTA($A{ROW}:${letters(self.inputs - 1)}{ROW})=0,"",{value})'

    def encoded(self, column: Column, index: int) -> str:
        """The number for what the user typed, or #N/A for a gap."""
        cell = f"{letters(index)}{ROW}"
        if column.kind == "word":
            return f"N({cell})"
        text, gaps = _plain(cell, column.levels), self.listed(gap_words(column))
        if column.kind == "category":
            levels = self.listed(column.levels)
            exact, folded = (
                f"SUMPRODUCT(MAX(EXACT({pair})*ROW({levels})))"
                for pair in (f"{text},{levels}", f"LOWER({text}),LOWER({levels})")
            )
            return f"IF(SUMPRODUCT(1*EXACT({text},{gaps})),NA(),IF({exact},{exact},{folded}))"
        typed = f"IF(SUMPRODUCT(1*EXACT(LOWER({text}),{gaps})),NA(),VALUE({text}))"
        # A cell holds 40% as 0.4, and the model takes it as 40.
        change = f"-{SERIAL_OF_1970}" if column.kind == "date" else "*100" * (column.unit == "%")
        return f"IF(ISNUMBER({cell}),{cell},{typed}){change}"

    def step(self, vector: Vector) -> list[str]:
        if isinstance(vector, terms.Join):
            return [self.element(part, i) for part in vector.sources for i in range(part.size)]
        return [self.expression(vector, i) for i in range(vector.size)]

    def element(self, vector: Vector, i: int) -> str:
        i = i if vector.size > 1 else 0
        if isinstance(vector, terms.Constant):
            return _number(vector.values[i])
        if vector in self.starts:
            return f"{letters(self.starts[vector] + i)}{ROW}"
        return self.expression(vector, i)

    def expression(self, vector: Vector, i: int) -> str:
        first = vector.sources[0]
        match vector:
            case terms.Apply():
                operands = (self.element(source, i) for source in vector.sources)
                return vector.spelled("sheet", operands)
            case terms.Pick():
                return self.element(first, int(vector.positions[i]))
            case terms.Gather():
                place = self.element(vector.sources[1], i)
                return f"INDEX({self.run(first, 0, first.size)},1,{place}+1)"
            case terms.Reduce():
                run = self.run(first, i * vector.length, vector.length)
                return f"{vector.function.upper()}({run})"
            case terms.Product():
                pairs = zip(vector.sources, vector.starts(i), strict=True)
                runs = (self.run(source, start, vector.length) for source, start in pairs)
                return f"SUMPRODUCT({','.join(runs)})"
        raise AssertionError(type(vector))

    def run(self, vector: Vector, start: int, length: int) -> str:
        """The range of `length` elements from `start`."""
        if isinstance(vector, terms.Constant):
            values = tuple(vector.values[start : start + length].tolist())
            row = self.weights.setdefault(values, len(self.weights) + 1)
            return f"Weights!$A${row}:${letters(length - 1)}${row}"
        start += self.starts[vector]
        return f"{letters(start)}{ROW}:{letters(start + length - 1)}{ROW}"

    def listed(self, texts: Sequence[str]) -> str:
        column = letters(self.lists.setdefault(tuple(texts), len(self.lists)))
        return f"Labels!${column}$1:${column}${len(texts) or 1}"


def _plain(cell: str, labels: Sequence[str]) -> str:
    """A cell's text as labels are stored. A sheet cannot normalise Unicode, only replace signs."""
    text = f'{cell}&""'
    for sign in _SIGNS:
        usual = normalize("NFKC", sign)
        if any(usual in label for label in labels):
            text = f'SUBSTITUTE({text},"{sign}","{usual}")'
    return f"TRIM({text})"


def _number(value: float) -> str:
    """1E+300 stands for infinity."""
    return "NA()" if math.isnan(value) else f"{min(max(value, -1e300), 1e300):.17G}"


def _check_size(formulas: _Formulas, rows: int) -> None:
    lengths = list(map(len, formulas.weights))
    if sum(lengths) > MAX_CELLS or max(lengths, default=0) > MAX_COLUMNS:
        raise _too_large(f"{sum(lengths):,} weights")
    if rows > (most := MAX_CELLS // len(formulas.cells)):
        raise UserError(f"rows={rows} would take too many formulas. Give at most {most}.")


def _too_large(need: str) -> UserError:
    return UserError(
        f"The model is too large for a workbook: it needs {need}. Export it with format=numpy or "
        "format=c, or train a smaller one, as with model=mlp model.width=16."
    )


def _write_predictions(book: Workbook, model: Portable, formulas: _Formulas, rows: int) -> None:
    sheet = book.add_worksheet("Predict")
    names = [*map(heading, model.columns), *(result.name for result in model.results)]
    asked, given = (book.add_format({"bold": True, "bg_color": c}) for c in ("#FFF2CC", "#DDEBF7"))
    for index, name in enumerate(names):
        sheet.write_string(0, index, name, asked if index < formulas.inputs else given)
        sheet.set_column(index, index, 18)
    for index, column in enumerate(model.columns):
        shown = _FORMATS.get(column.kind, "0.0#%" if column.unit == "%" else "General")
        sheet.set_column(index, index, 18, book.add_format({"num_format": shown}))
        if column.kind == "category":  # a list to pick from, which lets an unseen label through
            choices = {"validate": "list", "source": f"={formulas.listed(column.levels)}"}
            sheet.data_validation(1, index, rows, index, choices | {"show_error": False})
    last = formulas.inputs + len(formulas.cells) - 1
    sheet.set_column(len(names), last, None, None, {"level": 1, "hidden": True})
    sheet.freeze_panes(1, 0)
    for row in range(1, rows + 1):
        for index, formula in enumerate(formulas.cells, start=formulas.inputs):
            # With no stored result, a spreadsheet computes the cell when it opens the file.
            sheet.write_formula(row, index, formula.replace(ROW, str(row + 1)), None, "")


def _write_notes(book: Workbook, model: Portable) -> None:
    sheet = book.add_worksheet("Notes")
    forms = {"category": "a label", "date": "a date", "time": "a time of day"}
    lines = [
        f"{SIGNATURE}.",
        "Type or paste inputs under the yellow headings of the sheet Predict.",
        "For a missing value, leave its cell empty or type NA. For more rows, copy a whole row.",
        f"lower and upper bound the {100 * model.level:g}% interval.",
        "out_of_range marks a row that is unlike those of training. Do not rely on its prediction.",
        "",
    ]
    for index, column in enumerate(model.columns):
        lines.append(f"{heading(column)}: {forms.get(column.kind) or model.form(index)}")
    for row, line in enumerate(lines):
        sheet.write_string(row, 0, line)
