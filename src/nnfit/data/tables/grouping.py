"""The columns that steer the split into folds: `data.group` and `data.time`."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from pandas import DataFrame
from torch import Tensor

from nnfit import config
from nnfit.data.tables import columns, dates, labels, numeric
from nnfit.data.tables.cells import refuse
from nnfit.data.tables.layout import find_column
from nnfit.errors import UserError


def row_groups(frame: DataFrame, options: config.Data) -> Tensor | None:
    if options.group is None:
        return None
    cells = frame[find_column(frame, options.group, "data.group")]
    levels = labels.in_order(labels.find_levels(cells))
    groups = labels.read_labels(cells, levels)
    refuse(cells, np.isnan(groups), "names no group, which data.group needs in every row.")
    if len(levels) < 2:
        raise UserError(f"data.group={options.group} has one value, so no group can be held out.")
    return torch.from_numpy(groups).long()


def row_times(frame: DataFrame, options: config.Data) -> Tensor | None:
    if options.time is None:
        return None
    name = find_column(frame, options.time, "data.time")
    cells = frame[name]
    kind = columns.find_kind(cells, columns.stated_types(frame, options).get(name))
    if kind in ("date", "time"):
        times = columns.learn_calendar(cells, kind, options.dayfirst, ()).read(cells)
    else:
        times = numeric.read_numbers(cells, numeric.thousands_mark(frame, options.decimal))[0]
        if not options.decimal:
            numeric.refuse_doubtful(cells, times, settable=True)
    refuse(cells, np.isnan(times), "is not a date or a number, which data.time needs in every row.")
    return torch.from_numpy(times)


def row_weights(frame: DataFrame, options: config.Data) -> Tensor | None:
    if options.weight is None:
        return None
    cells = frame[find_column(frame, options.weight, "data.weight")]
    weights = numeric.read_numbers(cells, numeric.thousands_mark(frame, options.decimal))[0]
    refuse(cells, ~(weights >= 0), "is not a weight. data.weight needs 0 or more in every row.")
    return torch.from_numpy(weights)


def row_identifiers(frame: DataFrame, names: Iterable[str]) -> dict[str, Tensor]:
    """Codes, with NaN for a gap, of those columns whose values repeat and are not all the same."""
    found = {}
    for name in names:
        codes, distinct = pd.factorize(frame[name])
        if 1 < len(distinct) < (codes >= 0).sum():
            found[name] = torch.from_numpy(np.where(codes < 0, np.nan, codes))
    return found


def row_dates(frame: DataFrame, options: config.Data) -> dict[str, Tensor]:
    """Each date column in days since 1970, with the time of day from the column beside it."""
    kinds = [columns.find_kind(frame[name].iloc[:1000], None) for name in frame]
    found = {}
    for place, name in enumerate(frame):
        if kinds[place] == "date":
            dayfirst = dates.day_comes_first(frame[name], bool(options.dayfirst))
            days = dates.read_dates(frame[name], dayfirst)[0]
            if kinds[place + 1 : place + 2] == ["time"]:
                days = days + np.nan_to_num(dates.read_times(frame.iloc[:, place + 1])[0])
            found[name] = torch.from_numpy(days)
    return found
