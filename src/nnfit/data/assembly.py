"""A user's table -> a `Dataset`. Tables, text and ratings differ only in their `Roles`."""

import dataclasses
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from msgspec.structs import replace
from pandas import DataFrame, RangeIndex, Series, concat
from torch import Tensor

from nnfit import config
from nnfit.data import grouping
from nnfit.data.dataset import Dataset, Rows
from nnfit.data.tables import Column, TableEncoder, codes, labels, limits
from nnfit.data.tables.cells import Floats, Mask, refuse, strings
from nnfit.data.tables.layout import Hints, listing, match_name, several, with_text_names
from nnfit.data.tables.numeric import OTHER, Numerals
from nnfit.data.tables.reading import blaming, read_table
from nnfit.data.tables.summaries import without_summary
from nnfit.data.tables.survey import Survey
from nnfit.data.tables.targets import read_targets
from nnfit.errors import UserError
from nnfit.spec import Target


class Roles(Protocol):
    """Made from a `Survey`, it gives the columns their roles, and says so in `survey.taken`."""

    targets: list[str]

    def encode(self, targets: tuple[Target, ...], answers: Floats) -> tuple[Any, Floats | Tensor]:
        """An encoder that has a `table`, learned from the rows that are left, and those encoded."""


@dataclasses.dataclass(frozen=True)
class Labelled:
    """Later rows with their true targets, in the terms of a fitted model."""

    frame: DataFrame  # the rows that have a target, as the file has them, by line number
    rows: Rows
    dates: dict[str, Tensor]  # as in `Dataset`
    notes: list[str]
    times: Tensor | None = None


Reader = Callable[..., Labelled]  # with the parameters of `labelled_table`


def load_table(
    options: config.Data,
    begin: Callable[[Survey], Roles],
    frame: DataFrame | None = None,
    read: Reader | None = None,
) -> Dataset:
    """The table in `frame`, or else in the file `options.path`. `read` is for the validation and
    test rows, if they need not be in tables like it."""
    path = options.path if frame is None else None
    if frame is not None:
        limits.check_shape(*frame.shape)
        frame = with_text_names(frame).set_axis(RangeIndex(1, len(frame) + 1))
        frame.attrs = {}
    elif path is not None:
        named = (options.target, options.inputs, options.text, options.user, options.item)
        names = {n for some in (*named, options.image) for n in several(some) if isinstance(n, str)}
        frame = read_table(path, options, Hints(tuple(names - {"last"})))
    else:
        raise UserError("Name the table to fit with data.path=FILE.")
    with blaming(path) if path else nullcontext():
        survey = _survey(frame, options)
        _check_rows(len(survey.frame), "rows", limits.MIN_ROWS)
        roles = begin(survey)
        targets, answers = read_targets(survey, roles.targets)
        answers, weights = _usable_rows(survey, answers, limits.MIN_ROWS)
        encoder, inputs = roles.encode(targets, answers)
        survey.taken |= {target.name: _describe(target) for target in targets}
        others = [name for name in survey.frame if name not in roles.targets]
        spare = [name for name in others if survey.taken[name].startswith(("left out", "not used"))]
        dataset = Dataset(
            encoder,
            targets,
            _rows(inputs, answers, weights, encoder.originals(survey.frame)),
            groups=grouping.row_groups(survey),
            times=grouping.row_times(survey),
            identifiers=grouping.row_identifiers(survey, spare),
            dates=grouping.row_dates(survey, others),
            lines=torch.tensor(survey.frame.index.to_numpy()),
            scale_targets=options.standardize,
            columns=[(name, survey.taken[name]) for name in survey.frame],
            notes=survey.notes,
        )
    return with_later_rows(dataset, options, read or labelled_table, survey)


def with_later_rows(
    dataset: Dataset, options: config.Data, read: Reader, survey: Survey | None = None
) -> Dataset:
    """With the user's validation and test rows, which have no say in the encoder. `survey` is of
    the training table, if there is one."""
    # Only the training file has to have that sheet and that line of names.
    header = options.header if isinstance(options.header, bool) else None
    layout = replace(options, sheet=None, header=header)

    def later(given: str, role: str, time: str | None = None) -> tuple[Labelled, list[str]]:
        path = Path(given).expanduser()
        found = read(dataset.encoder, dataset.targets, path, layout, options.weight, time)
        prefix = "" if path.is_dir() else f"{role} file: "
        return found, [*dataset.notes, *(prefix + note for note in found.notes)]

    if options.val_path is not None:
        time = next(iter(survey.named("time")), None) if survey else None
        val, notes = later(options.val_path, "Validation", time)
        with blaming(options.val_path):
            dataset = _with_validation(dataset, val, survey)
        place = Path(options.val_path).expanduser().resolve()
        name = f"the folder {place.name}" if place.is_dir() else place.name
        dataset = dataclasses.replace(dataset, held_out_from=name, notes=notes)
    if options.test_path is not None:
        test, notes = later(options.test_path, "Test")
        dataset = dataclasses.replace(dataset, test=test.rows, notes=notes)
    return dataset


def _with_validation(dataset: Dataset, val: Labelled, survey: Survey | None) -> Dataset:
    """The validation rows after the others, with whatever ties them to those."""
    count, unknown = len(dataset.rows), torch.full((len(val.rows),), torch.nan).double()
    groups = times = lines = None
    identifiers, dates = {}, {}
    if survey:
        header = list(val.frame)
        twins = {name: twin for name in survey.frame if (twin := match_name(name, header))}

        def both(name: str) -> Series:
            return concat([strings(survey.frame[name]), strings(val.frame[twins[name]])])

        for key in ("group", "time"):
            if absent := [name for name in survey.named(key) if name not in twins]:
                raise UserError(f"It has no column {absent[0]}, which data.{key} names.")
        groups = next((grouping.group_codes(both(name)) for name in survey.named("group")), None)
        if dataset.times is not None and val.times is not None:
            times = torch.cat([dataset.times, val.times])
        for name, known in dataset.identifiers.items():
            identifiers[name] = torch.cat([known, unknown])
            if name in twins:
                identifiers[name] = grouping.identifier_codes(both(name))[0]
        for name, days in dataset.dates.items():
            dates[name] = torch.cat([days, val.dates.get(twins.get(name, ""), unknown)])
        lines = torch.tensor([*survey.frame.index, *val.frame.index])
    return dataclasses.replace(
        dataset,
        rows=dataset.rows.followed_by(val.rows),
        held_out=torch.arange(count + len(val.rows)) >= count,
        groups=groups,
        times=times,
        identifiers=identifiers,
        dates=dates,
        lines=lines,
    )


def labelled_table(
    encoder: Any,
    targets: tuple[Target, ...],
    path: Path | str,
    layout: config.Layout,
    weight: config.Column | None,
    time: config.Column | None = None,
) -> Labelled:
    """The rows of a later file that have a target."""
    table: TableEncoder = encoder.table
    frame = read_table(path, table.layout_for(layout), table.hints)
    with blaming(path):
        said = config.Data("table", weight=weight, decimal=layout.decimal, dayfirst=layout.dayfirst)
        survey = _survey(table.named(frame), replace(said, time=time))
        cells = table.cells(survey.frame, [target.name for target in targets])
        values = [_known_target(cells[t.name], t, table, layout, survey) for t in targets]
        answers, weights = _usable_rows(survey, np.column_stack(values), 1)
        survey.frame.attrs["layout"] = layout
        inputs = encoder.encode(survey.frame)
        found = {n: str(c.name) for n, c in table.cells(survey.frame, table.hints.names).items()}
        for place, column in enumerate(table.columns):  # whose kinds are known already
            survey.columns[found[column.name]] = column
            if column.kind in ("date", "time"):
                survey.values[found[column.name]] = inputs[:, place].numpy()
        dates = grouping.row_dates(survey, list(survey.frame))
        rows = _rows(inputs, answers, weights, encoder.originals(survey.frame))
        return Labelled(survey.frame, rows, dates, survey.notes, grouping.row_times(survey))


def _survey(frame: DataFrame, options: config.Data) -> Survey:
    found, frame.attrs = frame.attrs, {}  # which pandas would copy into every column that is taken
    notes = list(found.get("notes", []))
    survey = Survey(without_summary(frame, notes), options, found.get("separator", ""))
    survey.notes += [f"Read {len(survey.frame):,} rows.", *notes]
    return survey


def _known_target(
    cells: Series, target: Target, table: TableEncoder, layout: config.Layout, survey: Survey
) -> Floats:
    """A later table's values of a target. What meant a gap among the inputs does so here too."""
    missing = (*table.columns[0].missing, *map(str, several(layout.missing)))
    numerals = Numerals(cells, missing)
    if target.classes:
        values, answers = numerals.rough(), labels.read_labels(cells, target.classes, missing)
    else:
        thousands = OTHER.get(numerals.decimals or (numerals.marks and survey.decimal) or "")
        column = Column(target.name, "number", missing=missing, unit=numerals.unit)
        values = answers = replace(column, thousands=thousands).read(cells, layout)
    known = {code for column in table.columns for code in column.codes}
    found = [code for code in known if codes.lies_apart(code, values) or len(values) < 5]
    if not missing and layout.missing is None:
        found += filter(codes.is_filler, codes.find_suspects({"": values})[0][""])
    gaps = codes.holding(values, found)
    if target.classes:
        gaps &= answers < 0
        problem = f"is not a class of the training rows, which have: {listing(target.classes)}."
        refuse(cells, (answers < 0) & ~gaps, problem)
    return np.where(gaps, np.nan, answers)


def _usable_rows(survey: Survey, answers: Floats, least: int) -> tuple[Floats, Floats | None]:
    """Leave out the rows with no target or no weight. Returns the others' targets and weights."""

    def keep(rows: Mask, lacking: str) -> Mask:
        if not rows.all():
            lines = listing(survey.frame.index[~rows], 5)
            note = f"Left out {(~rows).sum():,} of {len(rows):,} rows with {lacking}: {lines}."
            survey.notes.append(note)
            survey.frame = survey.frame[rows]
            survey.values = {name: values[rows] for name, values in survey.values.items()}
        return rows

    answers = answers[keep(np.asarray(np.isfinite(answers).all(axis=1)), "no target")]
    if (weights := grouping.row_weights(survey)) is not None:
        counted = keep(weights > 0, "a weight of 0")
        answers, weights = answers[counted], weights[counted]
    _check_rows(len(answers), "rows with a target", least)
    return answers, weights


def _check_rows(count: int, noun: str, least: int) -> None:
    if count < least:
        raise UserError(f"The table has {count} {noun}, and needs at least {least}.")


def _describe(target: Target) -> str:
    if not target.classes:
        return "target: number"
    return f"target: {len(target.classes):,} classes ({listing(target.classes, 6)})"


def _rows(
    inputs: Floats | Tensor, answers: Floats, weights: Floats | None, originals: list[str] | None
) -> Rows:
    weighed = None if weights is None else torch.from_numpy(weights)
    return Rows(torch.as_tensor(inputs), torch.from_numpy(answers), weighed, originals)
