"""The `ratings` source: a table of users, items and what each user made of an item."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from msgspec.structs import replace
from pandas import DataFrame, Series
from torch import Tensor

from nnfit import config
from nnfit.data.codes import CodeScaler
from nnfit.data.dataset import Dataset, Encoder, Scaler, Store
from nnfit.data.fields import Fields, load_fields
from nnfit.data.synthetic import write_ratings
from nnfit.data.tables import Layout, find_column, read_table
from nnfit.data.tables.layout import match_name
from nnfit.data.tables.reading import stream_table
from nnfit.errors import UserError
from nnfit.spec import Pairs

UNKNOWN = 0
MOST_IDENTIFIERS = 1_000_000  # of users, and of items


class RatingsScaler(Scaler):
    """(B, 2) codes -> (B, 2) codes, with 0 for a user or item that the fitted rows lack."""

    def __init__(self, pairs: Pairs, rarity: float) -> None:
        super().__init__()
        self.users = CodeScaler(pairs.users, UNKNOWN, rarity)
        self.items = CodeScaler(pairs.items, UNKNOWN, rarity)

    def fit(self, inputs: Store, rows: Tensor) -> None:
        pairs, everyone = inputs[rows], torch.arange(len(rows))
        self.users.fit(pairs[:, 0], everyone)
        self.items.fit(pairs[:, 1], everyone)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([self.users(x[:, 0]), self.items(x[:, 1])], dim=1)

    def unfamiliar(self, x: Tensor) -> Tensor:
        return ~(self.users.known(x[:, 0]) & self.items.known(x[:, 1]))


class RatingsEncoder(Encoder, frozen=True):
    fields: Fields  # the user's column, then the item's
    users: tuple[str, ...]  # a code is the position here, plus 1
    items: tuple[str, ...]
    augment: bool = True

    @property
    def inputs(self) -> Pairs:
        return Pairs(1 + len(self.users), 1 + len(self.items))

    def scaler(self) -> RatingsScaler:
        return RatingsScaler(self.inputs, rarity=2.0 if self.augment else 0.0)

    def read(self, path: Path, layout: config.data.Layout | None = None) -> Iterator[DataFrame]:
        return self.fields.read(path)

    def encode(self, frame: DataFrame) -> Tensor:
        users, items = self.fields.cells(frame)
        pairs = np.column_stack([to_codes(users, self.users), to_codes(items, self.items)])
        return torch.from_numpy(pairs)

    def read_users(
        self, path: Path, layout: config.data.Layout | None = None
    ) -> Iterator[DataFrame]:
        """Like `read`, but the file may also be a bare list of users, with or without a header."""
        if next(stream_table(path, Layout(sheet=self.fields.sheet))).shape[1] > 1:
            yield from self.read(path)
            return
        frame = read_table(path, Layout(sheet=self.fields.sheet, header=False))
        has_header = match_name(self.fields.names[0], [str(frame.iloc[0, 0])]) is not None
        yield frame[int(has_header) :]

    def users_in(self, frame: DataFrame) -> dict[str, int]:
        """Each user that `frame` names, in order, with their code. It needs no other column."""
        if frame.shape[1] == 1:
            cells = frame.iloc[:, 0]
        else:
            (cells,) = replace(self.fields, names=self.fields.names[:1]).cells(frame)
        names = identifiers(cells).dropna().drop_duplicates()
        return dict(zip(names, to_codes(names, self.users).tolist(), strict=True))


def load(options: config.Data) -> Dataset:
    if options.task == "classification":
        raise UserError("data.task=classification does not fit ratings, which are numbers.")

    def learn(fields: Fields, frame: DataFrame) -> RatingsEncoder:
        users, items = map(distinct, fields.cells(frame))
        return RatingsEncoder(fields, users, items, options.augment)

    # Left to itself, the reader could take a few whole stars for classes.
    return load_fields(replace(options, task="regression"), choose_columns, learn, write_ratings)


def choose_columns(
    frame: DataFrame, options: config.Data
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Roles that the options leave open go to the first free columns, the one of times last."""
    if frame.shape[1] < 3:
        raise UserError("The table needs three columns: a user, an item and a rating.")
    if isinstance(options.target, tuple):
        raise UserError("data.target takes one column of ratings, not a list.")
    wanted = {"user": options.user, "item": options.item, "target": options.target}
    named = {
        role: find_column(frame, column, f"data.{role}")
        for role, column in wanted.items()
        if column is not None
    }
    time = None if options.time is None else find_column(frame, options.time, "data.time")
    in_turn = sorted(frame, key=lambda name: name == time)
    free = (name for name in in_turn if name not in named.values())
    user, item, target = (named.get(role) or next(free) for role in wanted)
    return {"user": user, "item": item}, (target,)


def identifiers(cells: Series) -> Series:
    """Cells as exact text, except that 7.0 is 7: one gap makes floats of a column of integers."""
    return cells.astype("str").str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def distinct(cells: Series) -> tuple[str, ...]:
    found = identifiers(cells).dropna().unique()
    if not 0 < len(found) <= MOST_IDENTIFIERS:
        raise UserError(
            f"Column {cells.name} has {len(found):,} different identifiers. "
            f"It may have 1 to {MOST_IDENTIFIERS:,}."
        )
    return tuple(found)


def to_codes(cells: Series, known: tuple[str, ...]) -> np.ndarray:
    """(N,) positions in `known`, counted from 1, with 0 for a gap or a stranger."""
    return pd.Index(known).get_indexer(identifiers(cells)) + 1
