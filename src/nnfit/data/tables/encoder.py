"""A table's rows -> numbers in the user's own units, by what was learned of its columns."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
import torch
from msgspec.structs import replace
from pandas import DataFrame
from torch import Tensor

from nnfit import config
from nnfit.data.dataset import Encoder
from nnfit.data.tables.columns import Column
from nnfit.data.tables.layout import Layout, headerless, listing, match_name, with_text_names
from nnfit.data.tables.numeric import thousands_mark
from nnfit.data.tables.reading import stream_table
from nnfit.data.tables.scaler import TableScaler
from nnfit.errors import UserError
from nnfit.spec import Tabular


class TableEncoder(Encoder, frozen=True):
    columns: tuple[Column, ...]  # the inputs, in the file's order
    header: tuple[str, ...] = ()  # every column of the training table, to match by position
    targets: tuple[str, ...] = ()
    standardize: bool = True
    sheet: str | int | None = None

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

    def without_trend(self, name: str) -> Self:
        columns = (replace(c, trend=False) if c.name == name else c for c in self.columns)
        return replace(self, columns=tuple(columns))

    def scaler(self) -> TableScaler:
        return TableScaler(self.columns, self.standardize)

    def read(self, path: Path, layout: config.data.Layout | None = None) -> Iterator[DataFrame]:
        # Among labels alone, nothing would tell a first row from a header.
        only_labels = all(column.kind == "category" for column in self.columns)
        header = False if only_labels and headerless(self.header) else None
        return stream_table(path, Layout(sheet=self.sheet, header=header, names=self.header))

    def encode(self, frame: DataFrame) -> Tensor:
        """(N, C) float64, with NaN for a gap.

        A date is in days since 1970, and a time of day is a share of a day. A category is 0 for
        an unseen level, or else its position in `levels`, counted from 1.
        """
        frame = self.named(frame)
        names = list(frame)
        found = {column.name: match_name(column.name, names) for column in self.columns}
        if absent := [name for name, match in found.items() if match is None]:
            raise UserError(
                f"The model needs columns that the table lacks: {listing(absent)}. "
                f"The table has: {listing(names)}."
            )
        thousands = thousands_mark(frame)
        values = [column.read(frame[found[column.name]], thousands) for column in self.columns]
        return torch.from_numpy(np.column_stack(values))

    def named(self, frame: DataFrame) -> DataFrame:
        """Where either table has no header, give `frame` the training names by position."""
        frame = with_text_names(frame)
        names = list(frame)
        inputs = [column.name for column in self.columns]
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
