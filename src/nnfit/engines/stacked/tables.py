"""Rows as the stacked engine reads them: inputs, targets and a weight, side by side in one tensor.

Members differ in how many rows they have. Rows of weight 0 pad them to one shape.
"""

from collections.abc import Sequence
from itertools import accumulate, groupby

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from nnfit.data.batches import shuffled
from nnfit.data.folds import Fold
from nnfit.data.samples import row_weights
from nnfit.engines.ensemble import Ensemble, Member

SPARE_ROWS = 16  # after the last, into which compiled code may read as it loads a whole vector


def table(fold: Fold, rows: Tensor, dtype: torch.dtype) -> Tensor:
    """(N, inputs + targets + 1)"""
    weights = row_weights(fold.dataset.rows)
    pieces = (
        [fold.inputs(part, dtype), fold.targets(part, dtype), weights[part, None].to(dtype)]
        for part in rows.split(2**16)
    )
    return torch.cat([torch.cat(piece, dim=1) for piece in pieces])


def columns(rows: Tensor, targets: int) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs, targets and weights."""
    return rows[..., : -targets - 1], rows[..., -targets - 1 : -1], rows[..., -1]


def padded(folds: Sequence[Fold], rows: dict[Fold, Tensor], dtype: torch.dtype) -> Tensor:
    """(K, most rows, columns): for each of `folds`, the rows given for it."""
    tables = {fold: table(fold, picked, dtype) for fold, picked in rows.items()}
    position = {fold: index for index, fold in enumerate(tables)}
    return pad_sequence(list(tables.values()), batch_first=True)[[position[f] for f in folds]]


def training_rows(members: Sequence[Member], dtype: torch.dtype) -> Tensor:
    folds = [member.fold for member in members]
    return padded(folds, {fold: fold.train for fold in folds}, dtype)


class Shuffled:
    """Mini-batches, as row numbers into one `table` that holds each fold's training rows once."""

    def __init__(self, ensemble: Ensemble, members: Sequence[Member]) -> None:
        folds = dict.fromkeys(member.fold for member in members)
        tables = [table(fold, fold.train, ensemble.dtype) for fold in folds]
        # Each fold's rows follow a row of weight 0, which is the one that NO_ROW picks.
        parts = [part for t in tables for part in (torch.zeros_like(t[:1]), t)]
        self.table = torch.cat([*parts, parts[0].expand(SPARE_ROWS, -1)])
        ends = accumulate(len(t) + 1 for t in tables)
        starts = {fold: end - len(fold.train) for fold, end in zip(folds, ends, strict=True)}
        self._starts = torch.tensor([starts[fold] for fold, _ in members], dtype=torch.int32)
        # Members with the same seed and as many rows share one permutation.
        wanted = [(len(fold.train), seed) for fold, seed in members]
        self._orders = sorted(set(wanted))
        place = {order: index for index, order in enumerate(self._orders)}
        self._order_of = torch.tensor([place[order] for order in wanted])
        self._shape = ensemble.steps_per_epoch, ensemble.batch_size
        self._latest = -1, torch.empty(0)

    def batches(self, start: int, stop: int) -> Tensor:
        """(stop - start, K, B)"""
        steps = self._shape[0]
        pieces = [
            self._epoch(epoch)[:, max(start - epoch * steps, 0) : stop - epoch * steps]
            for epoch in range(start // steps, (stop - 1) // steps + 1)
        ]
        positions = torch.cat(pieces, dim=1).index_select(0, self._order_of)
        return positions.add_(self._starts[:, None, None]).transpose(0, 1)

    def _epoch(self, epoch: int) -> Tensor:
        if self._latest[0] != epoch:
            by_rows = groupby(self._orders, key=lambda order: order[0])
            seeds = {rows: [seed for _, seed in orders] for rows, orders in by_rows}
            orders = [shuffled(rows, seeds[rows], epoch, *self._shape) for rows in seeds]
            self._latest = epoch, torch.cat(orders)
        return self._latest[1]
