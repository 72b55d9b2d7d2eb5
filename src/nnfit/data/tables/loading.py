"""A user's table -> a `Dataset`."""

from contextlib import nullcontext

import numpy as np
import torch
from msgspec.structs import replace
from pandas import DataFrame, RangeIndex

from nnfit import config
from nnfit.data.dataset import Dataset, Rows
from nnfit.data.tables import limits
from nnfit.data.tables.cells import Floats, Mask
from nnfit.data.tables.codes import Missing
from nnfit.data.tables.encoder import TableEncoder
from nnfit.data.tables.grouping import (
    row_dates,
    row_groups,
    row_identifiers,
    row_times,
    row_weights,
)
from nnfit.data.tables.inputs import Inputs
from nnfit.data.tables.layout import Layout, listing, with_text_names
from nnfit.data.tables.reading import blaming, read_table
from nnfit.data.tables.targets import encode_targets, read_targets, target_names
from nnfit.errors import UserError
from nnfit.spec import Target


def load(options: config.Data, frame: DataFrame | None = None) -> Dataset:
    """The table in `frame`, or else in the file `options.path`."""
    if frame is not None:
        limits.check_shape(*frame.shape)
        frame, notes, source = with_text_names(frame), [], None
        frame.index = RangeIndex(1, len(frame) + 1)
    elif (source := options.path) is not None:
        frame = read_table(source, Layout.of(options))
        notes = frame.attrs.pop("notes")
    else:
        raise UserError("Name the table to fit with data.path=FILE.")

    with blaming(source) if source else nullcontext():
        inputs = Inputs(frame, options, Missing.of(options))
        names = target_names(frame, options)
        _check_rows(len(frame), "rows")
        inputs.read(names)
        targets, answers, target_notes = read_targets(frame, options, inputs.missing)
        notes += target_notes

        answered = _answered(answers)
        if not answered.all():
            notes.append(f"Left out {(~answered).sum():,} of {len(frame):,} rows with no target.")
            inputs.keep_rows(answered)
            answers = answers[answered]
            _check_rows(len(answers), "rows with a target")
        weights = row_weights(inputs.frame, options)
        if weights is not None and not (counted := weights.numpy() > 0).all():
            notes.append(f"Left out {(~counted).sum():,} rows of weight 0.")
            inputs.keep_rows(counted)
            answers, weights = answers[counted], weights[weights > 0]
            _check_rows(len(answers), "rows with a weight")
        inputs.screen(targets, answers)
        if not inputs.columns:
            reasons = [f"{name} ({reason})" for name, reason in inputs.left_out.items()]
            raise UserError(
                f"No column is left to predict {listing(names)} from. "
                + (listing(reasons, 5) or "If the file has several columns, set data.separator.")
            )
        groups, times = row_groups(inputs.frame, options), row_times(inputs.frame, options)

    encoder = TableEncoder(
        columns=tuple(inputs.columns.values()),
        header=tuple(frame),
        targets=tuple(names),
        standardize=options.standardize,
        sheet=options.sheet,
    )
    taken = {name: column.describe(inputs.values[name]) for name, column in inputs.columns.items()}
    taken |= inputs.left_out | {target.name: _describe(target) for target in targets}
    return Dataset(
        encoder=encoder,
        targets=targets,
        rows=_rows(np.column_stack([inputs.values[n] for n in inputs.columns]), answers, weights),
        test=_test_rows(encoder, targets, options, inputs.missing, notes),
        groups=groups,
        times=times,
        identifiers=row_identifiers(
            inputs.frame, (n for n, why in inputs.left_out.items() if why.startswith("left out"))
        ),
        dates=row_dates(inputs.frame, options),
        lines=torch.tensor(inputs.frame.index.to_numpy()),
        scale_targets=options.standardize,
        columns=[(name, taken[name]) for name in frame],
        notes=notes + inputs.notes,
    )


def _check_rows(count: int, noun: str) -> None:
    if count < limits.MIN_ROWS:
        raise UserError(f"The table has {count} {noun}. A fit needs at least {limits.MIN_ROWS}.")


def _answered(answers: Floats) -> Mask:
    return np.asarray(np.isfinite(answers).all(axis=1))


def _describe(target: Target) -> str:
    if not target.classes:
        return "target: number"
    return f"target: {len(target.classes):,} classes ({listing(target.classes, 6)})"


def _rows(inputs: Floats, answers: Floats, weights: torch.Tensor | None) -> Rows:
    return Rows(torch.from_numpy(inputs), torch.from_numpy(answers), weights)


def _test_rows(
    encoder: TableEncoder,
    targets: tuple[Target, ...],
    options: config.Data,
    missing: Missing,
    notes: list[str],
) -> Rows | None:
    if options.test_path is None:
        return None
    frame = read_table(options.test_path, replace(Layout.of(options), names=encoder.header))
    with blaming(options.test_path):
        notes += [f"Test file: {note}" for note in frame.attrs.pop("notes")]
        answers = encode_targets(encoder.named(frame), targets, options, missing)
        answered = _answered(answers)
        if not answered.any():
            raise UserError("It has no rows with a target.")
        if not answered.all():
            notes.append(f"Left out {(~answered).sum():,} test rows with no target.")
        frame = frame[answered]
        return _rows(encoder.encode(frame).numpy(), answers[answered], row_weights(frame, options))
