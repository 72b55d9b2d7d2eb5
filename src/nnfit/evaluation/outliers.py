"""Cells that lie far from all the rest of their column."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.data.dataset import Dataset
from nnfit.data.folds import spread

FEWEST_ROWS = 8
MOST_CELLS = 3  # of one column. More are a feature of the data
# Times as far from the median as any other cell: far, wild beside a light tail, and beside any.
FAR, WILD, WILDER = 3.0, 5.0, 10.0
LIGHT_TAIL = 6.0  # the farthest of the other cells over the typical one; 4.4 for 300 normal values
TAIL = 20  # cells that measure how heavy a tail is
CHANCE = 1e-3  # that a table with heavy tails and no bad cell loses a row


class Outlier(NamedTuple):
    row: int
    column: str
    value: float
    others: tuple[float, float]  # their range
    is_wild: bool  # no tail reaches that far, and nothing else in its row bears it out

    def described(self, dataset: Dataset) -> str:
        low, high = self.others
        return (
            f"{dataset.row_name(self.row)}, where {self.column} is {self.value:.10g} and all "
            f"others lie between {low:.4g} and {high:.4g}"
        )


def find_outliers(dataset: Dataset) -> list[Outlier]:
    rows = torch.arange(len(dataset.rows))
    inputs = dataset.numbers(rows)
    targets = zip(dataset.targets, dataset.rows.targets.T, strict=True)
    quantities = {target.name: values for target, values in targets if not target.classes}
    found = []
    for columns, witnesses in ((inputs, quantities), (quantities, inputs)):
        for name, values in columns.items():
            far = dict(_far_cells(values, CHANCE / (len(inputs) + len(quantities))))
            for row, is_wild in far.items():
                others = values[values.isfinite() & ~torch.isin(rows, torch.tensor([*far]))]
                is_wild &= not any(_bears_out(w, values, [*far], row) for w in witnesses.values())
                span = float(others.min()), float(others.max())
                found.append(Outlier(row, name, float(values[row]), span, is_wild))
    is_usual = len({each.row for each in found if each.is_wild}) > max(len(rows) / 50, 1)
    return [] if is_usual else found


def without_wild_rows(dataset: Dataset) -> Dataset:
    """One such cell would set the scale of its column, or of the loss."""
    wild = [each for each in find_outliers(dataset) if each.is_wild]
    if not wild:
        return dataset
    notes = [f"Left out {each.described(dataset)}." for each in wild]
    notes[-1] += " data.outliers=keep trains on such rows."
    kept = ~torch.isin(torch.arange(len(dataset.rows)), torch.tensor([each.row for each in wild]))
    return replace(dataset.subset(kept), notes=dataset.notes + notes)


def _far_cells(values: Tensor, chance: float) -> Iterator[tuple[int, bool]]:
    """The rows of the few cells, if any, that lie far beyond the others, and whether wildly so."""
    if not (sample := spread(values[values.isfinite()], 10_000)).numel():
        return
    distances = (values - sample.median()).abs().nan_to_num(0.0, 0.0)
    top, rows = distances.topk(min(TAIL + MOST_CELLS, int(distances.count_nonzero())))
    for count in range(min(MOST_CELLS, 1 + len(sample) // 100), 0, -1):
        rest = top[count:]
        if len(rest) < FEWEST_ROWS - 2 or (ratio := float(top[count - 1] / rest[0])) < FAR:
            continue
        is_light = bool(rest[0] <= LIGHT_TAIL * (sample - sample.median()).abs().median())
        # In a power-law tail, the log ratios of neighbouring values are exponential (Hill 1975).
        heaviness = float((rest[:-1] / rest[-1]).log().sum()) + 1e-9
        is_beyond = (1 + count * math.log(ratio) / heaviness) ** (1 - len(rest)) < chance
        if is_light or is_beyond:
            yield from (
                (row, ratio >= (WILD if is_light else WILDER)) for row in rows[:count].tolist()
            )
            return


def _bears_out(witness: Tensor, values: Tensor, far: list[int], row: int) -> bool:
    """Whether a column that follows `values` is at its own extreme, on the same side, in `row`."""
    known = (witness + values).isfinite()
    ranks = torch.stack([each[known].argsort().argsort() for each in (witness, values)]).double()
    agreement = float(ranks.corrcoef()[0, 1]) * (1 if values[row] > values[known].median() else -1)
    beyond = (witness[known] - witness[row]) * math.copysign(1, agreement) >= 0
    return abs(agreement) > 0.3 and bool(known[row]) and int(beyond.sum()) <= len(far)
