"""The columns that weigh rows or tie them together: weights, groups, times and identifiers."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nnfit.data.tables import labels
from nnfit.data.tables.cells import Floats, refuse, strings
from nnfit.data.tables.numeric import Numerals
from nnfit.data.tables.survey import Survey
from nnfit.errors import UserError


def row_weights(survey: Survey) -> Floats | None:
    for name in survey.named("weight"):
        weights = _values(survey, name, "number")
        problem = "is not a weight. data.weight needs 0 or more in every row."
        refuse(survey.frame[name], ~(weights >= 0), problem)
        return weights
    return None


def row_groups(survey: Survey) -> Tensor | None:
    for name in survey.named("group"):
        groups = group_codes(survey.frame[name])
        if not groups.any() and survey.options.val_path is None:
            raise UserError(f"data.group={name} has one value, so no group can be held out.")
        return groups
    return None


def group_codes(cells: pd.Series) -> Tensor:
    counts = labels.count_labels(cells)
    gaps = labels.gap_words(()) - set(labels.doubtful_gaps(counts, ()))
    groups = labels.read_labels(cells, labels.in_order(labels.find_levels(counts, gaps)[0]))
    refuse(cells, np.isnan(groups), "names no group, which data.group needs in every row.")
    return torch.from_numpy(groups).long()


def row_times(survey: Survey) -> Tensor | None:
    for name in survey.named("time"):
        kind = survey.kind(name, survey.types.get(name))
        times = _values(survey, name, "date" if kind in ("date", "time") else "number")
        problem = "is not a date or a number, which data.time needs in every row."
        refuse(survey.frame[name], np.isnan(times), problem)
        return torch.from_numpy(times)
    return None


def row_identifiers(survey: Survey, names: Iterable[str]) -> dict[str, Tensor]:
    """Codes, with NaN for a gap, of the columns of labels or whole numbers that repeat."""
    found = {}
    for name in names:
        codes, distinct = identifier_codes(survey.frame[name])
        measured = np.nansum(Numerals(pd.Series(distinct[:1000])).rough() % 1)
        if 1 < len(distinct) < (codes >= 0).sum() and not measured:
            found[name] = codes
    return found


def identifier_codes(cells: pd.Series) -> tuple[Tensor, pd.Index]:
    """A code for each cell, with NaN for a gap, and the label that each code stands for."""
    codes, distinct = pd.factorize(strings(cells))
    return torch.from_numpy(np.where(codes < 0, np.nan, codes)), distinct


def row_dates(survey: Survey, names: Iterable[str]) -> dict[str, Tensor]:
    """Each date column in days since 1970, with the time of day from a column beside it."""
    moments: dict[str, dict[str, Floats]] = {"date": {}, "time": {}}
    for name in names:
        column = survey.columns.get(name)
        if (kind := column.kind if column else survey.kind(name)) in moments:
            with suppress(UserError):  # a column that is not used must not stop the run
                moments[kind][name] = _values(survey, name, "date")
    header = list(survey.frame)
    for name, days in moments["date"].items():
        beside = header[header.index(name) + 1 :][:1] + header[: header.index(name)][-1:]
        if (clock := next((n for n in beside if n in moments["time"]), None)) is not None:
            moments["date"][name] = np.floor(days) + np.nan_to_num(moments["time"][clock])
    return {name: torch.from_numpy(days) for name, days in moments["date"].items()}


def _values(survey: Survey, name: str, kind: str) -> Floats:
    """A column's values, whether or not it is an input."""
    if name not in survey.columns or survey.columns[name].kind == "category":
        survey = Survey(survey.frame, survey.options, survey.separator)
        survey.read(name, kind)
    return survey.values[name]
