"""A table's rows -> numbers in the user's own units, by what was learned of its columns."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from msgspec.structs import replace
from pandas import DataFrame, Series
from torch import Tensor

from nnfit.config import Layout
from nnfit.data import format1
from nnfit.data.dataset import Encoder
from nnfit.data.tables.cells import sample, strings
from nnfit.data.tables.columns import Column
from nnfit.data.tables.layout import Hints, headerless, listing, match_name, with_text_names
from nnfit.data.tables.numeric import Numerals
from nnfit.data.tables.reading import stream_table
from nnfit.data.tables.scaler import TableScaler
from nnfit.data.text import words
from nnfit.errors import UserError
from nnfit.spec import Tabular


class TableEncoder(Encoder, frozen=True):
    columns: tuple[Column, ...]  # the inputs, in the file's order
    header: tuple[str, ...] = ()  # every column of the training table, to match by position
    targets: tuple[str, ...] = ()
    standardize: bool = True
    # What the user said of the training file. A later file may differ.
    sheet: str | int | None = None
    separator: str | None = None
    encoding: str | None = None  # format 1 allowed any
    strict: bool = False  # format 1 was not: it let a file's other rows settle an unclear cell

    @property
    def inputs(self) -> Tabular:
        measured = [column for column in self.columns if column.kind != "category"]
        return Tabular(
            numbers=sum(1 + column.gaps + 2 * len(column.periods) for column in measured),
            categories=tuple(column.size for column in self.columns if column.kind == "category"),
        )

    @property
    def lone_input(self) -> str | None:
        return self.columns[0].name if [c.kind for c in self.columns] == ["number"] else None

    @property
    def kinds(self) -> list[tuple[str, str]]:
        return [(column.name, column.kind) for column in self.columns]

    @property
    def table(self) -> Self:
        return self

    @property
    def hints(self) -> Hints:
        return Hints(tuple(dict(self.kinds)), self.sheet, self.separator, self.encoding)

    def without_trend(self, name: str) -> Self:
        columns = (replace(c, trend=False) if c.name == name else c for c in self.columns)
        return replace(self, columns=tuple(columns))

    def scaler(self) -> TableScaler:
        return TableScaler(self.columns, self.standardize)

    def read(self, path: Path, layout: Layout | None = None) -> Iterator[DataFrame]:
        return stream_table(path, self.layout_for(layout or Layout()), self.hints)

    def encode(self, frame: DataFrame) -> Tensor:
        """(N, C) float64, with NaN for a gap.

        A date is in days since 1970, and a time of day is a share of a day. A category is 0 for
        an unseen level, or else its position in `levels`, counted from 1. A word is 1 or 0.
        """
        layout, cells = frame.attrs.get("layout", Layout()), self.cells(frame, self.hints.names)
        shared = (cells[c.name] for c in self.columns if c.kind == "number" and not c.settled)
        text = [strings(sample(some, 200)) for some in shared if some.dtype.kind == "O"]
        marks = Numerals(pd.concat(text)).decimals if text else ""
        decimal, blocks = marks if len(marks) == 1 else "", []
        for name, group in groupby(self.columns, lambda column: column.name):
            if (columns := list(group))[0].kind == "word":
                blocks.append(words.read_words(cells[name], [c.levels[0] for c in columns]))
            else:
                read = Column.read if self.strict else format1.read_column
                blocks.append(read(columns[0], cells[name], layout, decimal))
        return torch.from_numpy(np.column_stack(blocks))

    def in_words(self, row: Tensor) -> str:
        cells = [
            pair for pair in zip(self.columns, row.tolist(), strict=True) if pair[0].kind != "word"
        ]
        return listing([f"{column.name} = {column.spelled(x, 10)}" for column, x in cells], 8)

    def cells(self, frame: DataFrame, names: Sequence[str]) -> dict[str, Series]:
        """The columns of a later table that have these names of the training table."""
        frame = self.named(frame)
        frame.attrs, header = {}, list(frame)
        found = {name: match_name(name, header) for name in names}
        if absent := [name for name, match in found.items() if match is None]:
            problem = f"The model needs columns that the table lacks: {listing(absent)}."
            raise UserError(f"{problem} The table has: {listing(header)}.")
        return {name: frame[match] for name, match in found.items()}

    def named(self, frame: DataFrame) -> DataFrame:
        """Where either table has no header, give `frame` the training names by position."""
        frame = with_text_names(frame)
        names, inputs = list(frame), list(dict(self.kinds))
        unnamed = headerless(self.header) and not set(inputs) & set(names)
        if not headerless(names) and not unnamed:
            return frame
        untargeted = [name for name in self.header if name not in self.targets]
        for order in (list(self.header), untargeted, inputs):
            if len(order) == len(names):
                return frame.set_axis(order, axis="columns")
        raise UserError(
            f"Without a header, columns are matched by position, and the table has {len(names)}. "
            f"It needs these {len(untargeted)}, or all of the training table's: "
            f"{listing(untargeted)}."
        )

    def layout_for(self, layout: Layout) -> Layout:
        """Among labels alone, nothing would tell a first row from a header."""
        unsure = layout.header is None and {kind for _, kind in self.kinds} == {"category"}
        return replace(layout, header=False) if unsure and headerless(self.header) else layout
