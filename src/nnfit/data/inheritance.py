"""New rows in an earlier run's terms, so that each of its weights keeps the meaning it had.

Columns, levels, words and identifiers are matched by name, and inputs are scaled as they were.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import torch
from msgspec import structs
from torch import Tensor

from nnfit.data.codes import CodeScaler
from nnfit.data.dataset import Dataset, Encoder, Rows, Scaler, Store
from nnfit.data.images.loading import ImageEncoder, ImageScaler
from nnfit.data.images.pixels import with_channels
from nnfit.data.ratings.loading import RatingsEncoder
from nnfit.data.tables import Column, TableEncoder, TableScaler
from nnfit.data.tables.labels import read_labels
from nnfit.data.tables.layout import listing, match_name
from nnfit.data.text.loading import TextEncoder
from nnfit.errors import UserError


class Translation(NamedTuple):
    encoder: Encoder  # reads files in the earlier terms
    recode: Callable[[Any], Store]  # does the same for rows that are already encoded
    notes: list[str]


def aligned(dataset: Dataset, encoder: Encoder, scaler: Scaler) -> Dataset:
    """`dataset` as the network of a run with this encoder and scaler expects it."""
    unused: dict[str, str] = {}
    match dataset.encoder, encoder:
        case ImageEncoder() as new, ImageEncoder() as old:
            translation = _images(new, old)
        case TextEncoder() as new, TextEncoder() as old:
            translation = _text(new, old)
        case RatingsEncoder() as new, RatingsEncoder() as old:
            translation = _ratings(new, old)
        case TableEncoder() as new, TableEncoder() as old:
            translation, unused = _table(new, old, dict(dataset.columns))
        case new, old if new == old:
            translation = Translation(new, lambda inputs: inputs, [])
        case new, old if type(new) is type(old):
            raise UserError(f"model.start_from read its data as {old}, and this run as {new}.")
        case _:
            raise UserError("model.start_from was trained on another kind of data. Check data=.")

    def recoded(rows: Rows) -> Rows:
        return Rows(translation.recode(rows.inputs), rows.targets)

    return replace(
        dataset,
        encoder=translation.encoder,
        rows=recoded(dataset.rows),
        test=recoded(dataset.test) if dataset.test else None,
        adapt_scaler_=partial(_carry_over_, scaler),
        columns=[(name, unused.get(name, taken)) for name, taken in dataset.columns],
        notes=dataset.notes + translation.notes,
    )


def _images(new: ImageEncoder, old: ImageEncoder) -> Translation:
    kind = "grey" if old.channels == 1 else "colour"
    notes = [f"They are turned {kind}, as the earlier run's were."] * (new.channels != old.channels)
    encoder = structs.replace(new, channels=old.channels)
    return Translation(encoder, partial(with_channels, channels=old.channels), notes)


def _text(new: TextEncoder, old: TextEncoder) -> Translation:
    tokens, places = _appended(new.tokens, old.tokens)
    note = f"{len(tokens) - len(old.tokens):,} words join the earlier run's {len(old.tokens):,}."
    return Translation(structs.replace(new, tokens=tokens), places.__getitem__, [note])


def _ratings(new: RatingsEncoder, old: RatingsEncoder) -> Translation:
    # None stands in for the unknown code, which comes first.
    users, user_codes = _appended((None, *new.users), (None, *old.users))
    items, item_codes = _appended((None, *new.items), (None, *old.items))
    encoder = structs.replace(new, users=users[1:], items=items[1:])
    note = (
        f"{len(encoder.users) - len(old.users):,} users and "
        f"{len(encoder.items) - len(old.items):,} items join the earlier run's."
    )

    def recode(pairs: Tensor) -> Tensor:
        return torch.stack([user_codes[pairs[:, 0]], item_codes[pairs[:, 1]]], dim=1)

    return Translation(encoder, recode, [note])


def _appended(new: tuple, old: tuple) -> tuple[tuple, Tensor]:
    """The old names followed by those that they lack, and where each new name lies among them."""
    places = {name: place for place, name in enumerate(dict.fromkeys((*old, *new)))}
    return tuple(places), torch.tensor([places[name] for name in new])


def _table(
    new: TableEncoder, old: TableEncoder, taken: dict[str, str]
) -> tuple[Translation, dict[str, str]]:
    """Also says which inputs are no longer used, and why."""
    if new.standardize != old.standardize:
        raise UserError(f"model.start_from needs data.standardize={str(old.standardize).lower()}.")
    twins = [_twin(column, new, taken) for column in old.columns]
    columns, codes, notes = [], {}, []
    for place, (was, now) in enumerate(zip(old.columns, twins, strict=True)):
        # How cells are spelled is this table's affair. What the network is fed is the earlier's.
        columns.append(structs.replace(now, levels=was.levels, gaps=was.gaps, periods=was.periods))
        if now.kind == "category":
            found = read_labels(pd.Series(now.levels), was.levels) + 1
            codes[place] = torch.tensor([0.0, *found], dtype=torch.float64)
            if unseen := [level for level, code in zip(now.levels, found, strict=True) if not code]:
                notes.append(
                    f"The earlier run has no weights for these levels of {now.name}, so they "
                    f"count as unseen: {listing(unseen)}."
                )
    unused = [column.name for column in new.columns if column not in twins]
    if unused:
        notes.append(
            f"The earlier run lacks these columns, so they are left out: {listing(unused)}."
        )

    def recode(values: Tensor) -> Tensor:
        values = values[:, [new.columns.index(twin) for twin in twins]]
        for place, table in codes.items():
            cells = values[:, place]
            values[:, place] = cells.where(cells.isnan(), table[cells.nan_to_num().long()])
        return values

    translation = Translation(structs.replace(new, columns=tuple(columns)), recode, notes)
    return translation, dict.fromkeys(unused, "left out: the earlier run lacks it")


def _twin(column: Column, new: TableEncoder, taken: dict[str, str]) -> Column:
    name = match_name(column.name, list(new.header))
    if name is None:
        raise UserError(f"model.start_from needs the column {column.name}, which the table lacks.")
    twin = next((each for each in new.columns if each.name == name), None)
    if twin is None or twin.kind != column.kind:
        raise UserError(
            f"model.start_from reads {name} as a {column.kind}, but here it was taken as: "
            f"{taken[name]}." + (" Set its kind with data.types." if twin else "")
        )
    return twin


def _carry_over_(earlier: Scaler, scaler: Scaler) -> None:
    """Scale as the earlier run did, and count as familiar whatever either run has met."""
    for name, old in earlier.named_modules():
        new: Any = scaler.get_submodule(name)
        if isinstance(old, CodeScaler):
            new.counts[: len(old.counts)] += old.counts
        if isinstance(old, ImageScaler):
            new.mean, new.std = old.mean, old.std
        if isinstance(old, TableScaler):
            new.fill, new.centre, new.scale = old.fill, old.centre, old.scale
            new.had_gaps, new.codes = new.had_gaps | old.had_gaps, new.codes.maximum(old.codes)
        if isinstance(old, ImageScaler | TableScaler):
            new.low, new.high = new.low.minimum(old.low), new.high.maximum(old.high)
