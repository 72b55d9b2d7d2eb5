"""New rows in time order, in periods and in groups."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nnfit import config
from nnfit.data.folds import spread
from nnfit.data.grouping import row_times
from nnfit.data.labelled import Labelled
from nnfit.data.tables.layout import find_column, match_name
from nnfit.data.tables.survey import Survey
from nnfit.spec import Spec

BLOCKS = 30  # of neighbouring rows, whose errors may be alike
MOST_SLICES = 24
MOST_GROUPINGS = 2
FEWEST_IN_A_SLICE = 3  # on average
# From the finest: each length of period as pandas calls it, and how one is named.
PERIODS = {
    "min": "%Y-%m-%d %H:%M",
    "h": "%Y-%m-%d %H:00",
    "D": "%Y-%m-%d",
    "W": "%Y-%m-%d",
    "M": "%Y-%m",
    "Q": "%Y-%m",
    "Y": "%Y",
}


class Slicing(NamedTuple):
    column: str
    rows: dict[str, Tensor]  # by each slice's name


class Dependence(NamedTuple):
    """What may make some rows' errors alike."""

    order: Tensor  # the rows that have any weight: by time, or else as in the file
    periods: Slicing | None
    groups: Slicing | None  # that the user named
    codes: Tensor | None  # (N,) of those groups

    @classmethod
    def of(cls, data: Labelled, time: str | None, group: str | None) -> Self:
        """Unless `time` names a column, the first one with dates gives the time."""
        order, periods, groups, codes = _counted(data), None, None, None
        if time or data.dates:
            name = find_column(data.frame, time, "data.time") if time else next(iter(data.dates))
            times = data.dates.get(name)
            if times is None:
                times = row_times(Survey(data.frame, config.Data("table", time=name)))
            assert times is not None
            order = order[times[order].argsort(stable=True)]  # rows with no date come last
            dated = order[times[order].isfinite()]
            if name in data.dates:
                slices = _calendar(times[dated], dated)
            else:
                slices = _stretches(times[dated], dated, data.frame[name])
            periods = Slicing(name, slices) if len(slices) > 1 else None
        if group:
            groups, codes = _grouped(
                data.frame[find_column(data.frame, group, "data.group")], order
            )
        return cls(order, periods, groups, codes)

    def units(self, rows: Tensor) -> Tensor:
        """Which of `rows` share their luck: those of a group, or else neighbours."""
        if self.codes is not None and (codes := self.codes[rows]).min() < codes.max():
            return codes
        return torch.arange(len(rows)) * BLOCKS // len(rows)


def telling_groups(data: Labelled, spec: Spec, losses: Tensor) -> list[Slicing]:
    """Columns that have few values, by how much the loss differs among those values."""
    order, found = _counted(data), {}
    rows = spread(order, 5_000)
    sample, sizes = data.frame.iloc[rows.numpy()], (losses[rows] / losses[rows].max()).sqrt()
    targets = {match_name(target.name, list(sample)) for target in spec.targets}
    for name in (name for name in sample if name not in targets and name not in data.dates):
        codes, values = _factorized(sample[name])
        if 1 < len(values) <= min(MOST_SLICES, len(rows) // FEWEST_IN_A_SLICE):
            between = codes.bincount(sizes - sizes.mean()).square() / codes.bincount()
            found[name] = float(between.sum()) / (len(values) - 1)
    leading = sorted(found, key=found.__getitem__, reverse=True)[:MOST_GROUPINGS]
    return [_grouped(data.frame[name], order)[0] for name in leading]


def _counted(data: Labelled) -> Tensor:
    rows = torch.arange(len(data.rows))
    return rows if data.rows.weights is None else rows[data.rows.weights > 0]


def _factorized(cells: pd.Series) -> tuple[Tensor, list[str]]:
    # An object may be a list, which has no hash.
    cells = cells.map(str, na_action="ignore") if cells.dtype == object else cells
    codes, values = pd.factorize(cells, sort=True, use_na_sentinel=False)
    names = ["(empty)" if pd.isna(value) or value == "" else str(value) for value in values]
    return torch.from_numpy(codes), names


def _grouped(cells: pd.Series, order: Tensor) -> tuple[Slicing, Tensor]:
    """The largest groups, and every row's group."""
    codes, names = _factorized(cells)
    ordered = codes[order]
    counts = ordered.bincount()
    largest = counts.argsort(descending=True, stable=True)[:MOST_SLICES].sort()[0].tolist()
    slices = {names[code]: order[ordered == code] for code in largest if counts[code]}
    return Slicing(str(cells.name), slices), codes


def _calendar(days: Tensor, rows: Tensor) -> dict[str, Tensor]:
    """`rows` by the finest calendar period that does not make too many. `days` are rising."""
    most = min(MOST_SLICES, max(len(rows) // FEWEST_IN_A_SLICE, 2))
    moments = pd.DatetimeIndex((days.numpy() * 86_400).round().astype("datetime64[s]"))
    sample = moments[spread(torch.arange(len(rows)), 2_000).numpy()]
    length = next((key for key in PERIODS if sample.to_period(key).nunique() <= most), "Y")
    periods = moments.to_period(length)
    starts = np.unique(periods.asi8, return_index=True)[1]
    names = periods[starts].start_time.strftime(PERIODS[length])
    return dict(zip(names, rows.tensor_split(starts[1:].tolist()), strict=False))


def _stretches(times: Tensor, rows: Tensor, cells: pd.Series) -> dict[str, Tensor]:
    """`rows` in stretches of about equal size, each named by its first cell. `times` are rising."""
    count = min(MOST_SLICES // 2, max(len(rows) // FEWEST_IN_A_SLICE, 1))
    firsts = spread(times, count).unique()
    pieces = rows.tensor_split(torch.searchsorted(times, firsts[1:]))
    return {str(cells.iloc[int(piece[0])]): piece for piece in pieces}
