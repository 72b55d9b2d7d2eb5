"""The columns that steer the split into folds: `data.group` and `data.time`."""

import numpy as np
import torch
from pandas import DataFrame
from torch import Tensor

from nnfit import config
from nnfit.data.tables import columns, labels, numeric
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
