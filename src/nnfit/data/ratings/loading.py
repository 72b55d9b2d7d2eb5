"""The `ratings` source: a table of users, items and what each user made of an item."""

import dataclasses
import re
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
from nnfit.data.fields import Fields, assign, free_columns, load_fields
from nnfit.data.synthetic import write_ratings
from nnfit.data.tables import TableEncoder
from nnfit.data.tables.cells import Floats, strings
from nnfit.data.tables.layout import ENCODING, headerless, loosely
from nnfit.data.tables.reading import read_table, stream_table
from nnfit.data.tables.survey import Survey
from nnfit.errors import UserError
from nnfit.spec import Pairs, Target

UNKNOWN = 0
MOST_IDENTIFIERS = 1_000_000  # of users, and of items
USUAL_NAMES = {
    "user": r"(user|customer|reviewer|member)s?(id|name)?|uid",
    "item": r"(item|movie|film|product|book|song|game)s?(id)?|iid|isbn|asin",
    "target": r"(rating|score|star)s?",
}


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
    encoding: str | None = None  # as in `TableEncoder`

    @property
    def inputs(self) -> Pairs:
        return Pairs(1 + len(self.users), 1 + len(self.items))

    def scaler(self) -> RatingsScaler:
        return RatingsScaler(self.inputs, rarity=2.0 if self.augment else 0.0)

    @property
    def table(self) -> TableEncoder:
        return replace(self.fields.table, encoding=self.encoding)

    def read(self, path: Path, layout: config.Layout | None = None) -> Iterator[DataFrame]:
        return self.table.read(path, layout)

    def encode(self, frame: DataFrame) -> Tensor:
        users, items = self.fields.cells(frame)
        pairs = np.column_stack([to_codes(users, self.users), to_codes(items, self.items)])
        return torch.from_numpy(pairs)

    def in_words(self, row: Tensor) -> str:
        cells = zip(self.fields.names, (self.users, self.items), row.tolist(), strict=True)
        return ", ".join(f"{name} = {known[n - 1] if n else '(new)'}" for name, known, n in cells)

    def read_users(self, path: Path, layout: config.Layout | None = None) -> Iterator[DataFrame]:
        """Like `read`, but the file may also be a bare list of users, with or without a header."""
        layout, hints = (
            layout or config.Layout(),
            self.table.hints._replace(names=self.fields.names[:1]),
        )
        if next(stream_table(path, layout, hints)).shape[1] > 1:
            yield from self.read(path, layout)
            return
        frame = read_table(path, replace(layout, header=False), hints)
        yield frame[hints.count_in([str(frame.iloc[0, 0])]) :]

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
    # Left to itself, the reader could take a few whole stars for classes.
    dataset = load_fields(replace(options, task="regression"), _Ratings, write_ratings)
    return dataclasses.replace(dataset, identifiers={}, dates={})  # only copies tie ratings


class _Ratings:
    """A role that the options leave open goes to a column named for it, or to the next free one."""

    def __init__(self, survey: Survey) -> None:
        if isinstance(survey.options.target, tuple):
            raise UserError("data.target takes one column of ratings, not a list.")
        roles = {role: name for role in USUAL_NAMES for name in survey.named(role)}
        index = None if headerless(list(survey.frame)) else r"column_1|Unnamed: 0"
        free = [name for name in free_columns(survey) if not (index and re.fullmatch(index, name))]
        for by_name in (True, False):
            for role, usual in USUAL_NAMES.items():
                fitting = (
                    name for name in free if not by_name or re.fullmatch(usual, loosely(name))
                )
                if name := next((name for name in fitting if name not in roles.values()), None):
                    roles.setdefault(role, name)
        if len(roles) < 3:
            raise UserError("The table needs three columns: a user, an item and a rating.")
        self.survey, self.targets = survey, [roles["target"]]
        self.fields = assign(survey, {role: roles[role] for role in ("user", "item")}, self.targets)

    def encode(self, targets: tuple[Target, ...], answers: Floats) -> tuple[RatingsEncoder, Tensor]:
        users, items = map(distinct, self.fields.cells(self.survey.frame))
        said = self.survey.options
        encoder = RatingsEncoder(self.fields, users, items, said.augment, said.encoding or ENCODING)
        return encoder, encoder.encode(self.survey.frame)


def identifiers(cells: Series) -> Series:
    """Cells as exact text, except that 7.0 is 7: one gap makes floats of a column of integers."""
    return strings(cells).str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def distinct(cells: Series) -> tuple[str, ...]:
    found = identifiers(strings(cells).drop_duplicates()).dropna().unique()
    if not 0 < len(found) <= MOST_IDENTIFIERS:
        raise UserError(
            f"Column {cells.name} has {len(found):,} different identifiers. "
            f"It may have 1 to {MOST_IDENTIFIERS:,}."
        )
    return tuple(found)


def to_codes(cells: Series, known: tuple[str, ...]) -> np.ndarray:
    """(N,) positions in `known`, counted from 1, with 0 for a gap or a stranger."""
    codes, spellings = pd.factorize(strings(cells))  # each is then tidied and looked up once
    places = pd.Index(known).get_indexer(identifiers(Series(spellings))) + 1
    return np.append(places, UNKNOWN)[codes]  # a gap's code is -1
