"""What text and ratings share: a table of which a few named columns are the input."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from msgspec import Struct, structs
from pandas import DataFrame, Series

from nnfit import config
from nnfit.data.dataset import Dataset, Encoder, Rows
from nnfit.data.tables import Column, Layout, TableEncoder, encode_targets, read_table, read_targets
from nnfit.data.tables.grouping import (
    row_dates,
    row_groups,
    row_identifiers,
    row_times,
    row_weights,
)
from nnfit.data.tables.layout import find_column, listing, match_name
from nnfit.data.tables.limits import MIN_ROWS
from nnfit.data.tables.reading import blaming
from nnfit.errors import UserError


class Fields(Struct, frozen=True):
    """The input columns of the training table, and how to find them in another."""

    names: tuple[str, ...]
    header: tuple[str, ...]
    targets: tuple[str, ...]
    sheet: str | int | None = None

    @property
    def table(self) -> TableEncoder:
        columns = tuple(Column(name, "category") for name in self.names)
        return TableEncoder(columns, self.header, self.targets, sheet=self.sheet)

    def read(self, path: Path, layout: config.data.Layout | None = None) -> Iterator[DataFrame]:
        return self.table.read(path)

    def cells(self, frame: DataFrame) -> list[Series]:
        frame = self.table.named(frame)
        found = {name: match_name(name, list(frame)) for name in self.names}
        if absent := [name for name, match in found.items() if match is None]:
            raise UserError(
                f"The model needs columns that the table lacks: {listing(absent)}. "
                f"The table has: {listing(list(frame))}."
            )
        return [frame[match] for match in found.values()]


def load_fields(
    options: config.Data,
    choose: Callable[[DataFrame, config.Data], tuple[dict[str, str], tuple[str, ...]]],
    learn: Callable[[Fields, DataFrame], Encoder],
    write_synthetic: Callable[[Path], None],
) -> Dataset:
    """Read `options.path`, or else a generated table.

    `choose` gives each input's column by its role, and the target columns. `learn` makes the
    encoder from the rows that have a target.
    """
    if options.path is None:
        with TemporaryDirectory() as folder:
            write_synthetic(path := Path(folder, "synthetic.csv"))
            options = structs.replace(options, path=str(path))
            dataset = load_fields(options, choose, learn, write_synthetic)
        note = "The rows are synthetic. Give data.path to train on your own."
        return replace(dataset, notes=[note, *dataset.notes])

    frame = read_table(options.path, Layout.of(options))
    notes = frame.attrs.pop("notes")
    with blaming(options.path):
        roles, target_names = choose(frame, options)
        used = [*roles.values(), *target_names]
        if repeated := [name for name in used if used.count(name) > 1]:
            keys = ", ".join(f"data.{role}" for role in (*roles, "target"))
            raise UserError(f"Column {repeated[0]} has two roles. Give {keys} a column each.")
        options = structs.replace(options, target=target_names)
        targets, answers, target_notes = read_targets(frame, options)
        notes += target_notes
        frame, answers = answered(frame, answers, MIN_ROWS, "rows", notes)
        fields = Fields(tuple(roles.values()), tuple(frame), target_names, options.sheet)
        encoder = learn(fields, frame)
        rows = Rows(encoder.encode(frame), torch.from_numpy(answers), row_weights(frame, options))
        groups, times = row_groups(frame, options), row_times(frame, options)
        taken = {name: role for role, name in roles.items()} | dict.fromkeys(target_names, "target")
        for key, use in (("group", "groups the rows"), ("time", "orders the rows")):
            if (wanted := getattr(options, key)) is not None:
                name = find_column(frame, wanted, f"data.{key}")
                taken[name] = f"{taken[name]}; {use}" if name in taken else use
        spare = frame[[name for name in frame if name not in taken and "text" in roles]]
        lines = torch.tensor(frame.index.to_numpy())

    test = None
    if options.test_path is not None:
        layout = structs.replace(Layout.of(options), names=fields.header)
        frame = read_table(options.test_path, layout)
        with blaming(options.test_path):
            answers = encode_targets(fields.table.named(frame), targets, options)
            frame, answers = answered(frame, answers, 1, "test rows", notes)
            weights = row_weights(frame, options)
            test = Rows(encoder.encode(frame), torch.from_numpy(answers), weights)

    columns = [(name, taken.get(name, "not used")) for name in fields.header]
    return Dataset(
        encoder,
        targets,
        rows,
        test,
        groups,
        times,
        identifiers=row_identifiers(spare, spare),
        dates=row_dates(spare, options),
        lines=lines,
        columns=columns,
        notes=notes,
    )


def answered(
    frame: DataFrame, answers: np.ndarray, least: int, noun: str, notes: list[str]
) -> tuple[DataFrame, np.ndarray]:
    """The rows that have a target. A note counts the others."""
    keep = ~np.isnan(answers).any(axis=1)
    if keep.sum() < least:
        raise UserError(f"It has {keep.sum()} rows with a target, and needs at least {least}.")
    if not keep.all():
        notes.append(f"Left out {(~keep).sum():,} of {len(keep):,} {noun} with no target.")
    return frame[keep], answers[keep]
