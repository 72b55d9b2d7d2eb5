"""Batches of training rows. Their order depends on the seed and the epoch alone, so both engines
see the same batches and a resumed run picks up where it stopped."""

import math
from copy import deepcopy
from functools import lru_cache

import torch
from torch import Tensor

from nnfit.data.dataset import Store
from nnfit.data.folds import Fold
from nnfit.spec import Spec

Batch = tuple[Tensor, ...]  # (x, y), or (x, y, w) where rows have weights

CPU = torch.device("cpu")
NO_ROW = -1
SORTED_TOGETHER = 16  # batches of texts that are regrouped by length
DATA_SHARE = 0.5  # of a GPU's free memory


class TrainingBatches:
    """One network's batches of a fold's training rows, `steps` to an epoch."""

    def __init__(
        self,
        fold: Fold,
        seed: int,
        steps: int,
        batch_size: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self.rows, self.spec, self.dtype, self.device = fold.train, fold.dataset.spec, dtype, device
        self.seed, self.steps, self.batch_size = seed, steps, batch_size
        inputs, weights = fold.dataset.rows.inputs, fold.dataset.rows.weights
        self.targets = fold.targets(self.rows, dtype).to(device)
        self.weights = None if weights is None else weights[self.rows].to(device, dtype)
        self.lengths = (
            inputs[self.rows].count_nonzero(dim=1) if self.spec.inputs.is_padded else None
        )
        # A table is scaled once. Images and texts are scaled, and augmented, batch by batch.
        self.scaler = None
        if self.spec.inputs.is_light:
            inputs = torch.cat([fold.inputs(part, dtype) for part in self.rows.split(2**16)])
        else:
            self.scaler = deepcopy(fold.scaler).to(device).train()
        self.inputs = _resident(inputs, device)
        self._latest: tuple[int, list[Tensor]] = -1, []

    def epoch(self, number: int) -> list[Tensor]:
        """Each batch's positions among the training rows."""
        if self._latest[0] != number:
            self._latest = number, self._order(number)
        return self._latest[1]

    def fetch(self, positions: Tensor, share: slice | None = None) -> Batch:
        """A batch, or a `share` of its rows, which are then padded as in the whole batch."""
        picked = positions if share is None else positions[share]
        if self.scaler is None:
            x = self.inputs[picked].to(self.device)
        else:
            x = self.inputs[self.rows[picked]]
            if self.lengths is not None:
                x = x[:, : max(int(self.lengths[positions].max()), 1)]
            x = self.scaler(x.to(self.device))
        w = None if self.weights is None else self.weights[picked]
        return as_batch(x, self.targets[picked], w, self.spec, self.dtype)

    def _order(self, epoch: int) -> list[Tensor]:
        if self.steps == 1:
            return [torch.arange(len(self.rows))]
        batches = shuffled(len(self.rows), [self.seed], epoch, self.steps, self.batch_size)[
            0
        ].long()
        real = batches != NO_ROW
        sizes = real.sum(dim=1).tolist()
        if self.lengths is None:
            return list(batches[real].split(sizes))
        # Texts of like length share a batch, so that little of it is padding.
        pools = batches[real].split(SORTED_TOGETHER * self.batch_size)
        ordered = torch.cat([pool[self.lengths[pool].argsort(stable=True)] for pool in pools])
        grouped, generator = ordered.split(sizes), torch.Generator()
        order = torch.randperm(self.steps, generator=generator.manual_seed(mix(epoch, self.seed)))
        return [grouped[index] for index in order.tolist()]


def as_batch(x: Tensor, y: Tensor, w: Tensor | None, spec: Spec, dtype: torch.dtype) -> Batch:
    """`y` stays (B, targets), but a lone label becomes (B,) integers, as torch's losses take it."""
    x = x.to(dtype) if x.is_floating_point() else x
    y = y[:, 0].long() if y.shape[1] == 1 and spec.targets[0].classes else y.to(dtype)
    return (x, y) if w is None else (x, y, w.to(dtype))


def mix(seed: int, counter: int) -> int:
    """A new 32-bit seed for each pair."""
    value = (seed * 0x9E3779B97F4A7C15 + counter * 0xD1B54A32D192ED03 + 1) % 2**64
    return (value ^ value >> 31) * 0xBF58476D1CE4E5B9 % 2**64 >> 32


def steps_per_epoch(rows: int, batch_size: int | None) -> int:
    return math.ceil(rows / batch_size) if batch_size else 1


def shuffled(rows: int, seeds: list[int], epoch: int, steps: int, batch_size: int) -> Tensor:
    """One epoch for each seed: (seeds, steps, batch_size) positions below `rows`, or NO_ROW.

    Batches are equal to within a row rather than full, so that the last is never a lone row.
    """
    orders = torch.full((len(seeds), rows + 1), NO_ROW, dtype=torch.int32)
    generator = torch.Generator()
    for order, seed in zip(orders[:, :rows], seeds, strict=True):
        torch.randperm(rows, generator=generator.manual_seed(mix(seed, epoch)), out=order)
    if rows < steps * batch_size:
        orders = orders[:, _dealt(rows, steps, batch_size)]
    return orders[:, : steps * batch_size].unflatten(1, (steps, batch_size))


@lru_cache(maxsize=32)
def _dealt(rows: int, steps: int, batch_size: int) -> Tensor:
    """Places in a permutation, dealt to the batches in turn; `rows` marks an empty place."""
    places = torch.arange(steps * batch_size).view(batch_size, steps).T.flatten()
    # A fold with fewer rows than there are steps goes round again, so that no batch is empty.
    return (places % rows).where(places < max(rows, steps), rows)


def _resident(inputs: Store, device: torch.device) -> Store:
    """`inputs` on the GPU, if they leave room to train. Otherwise each batch is copied there."""
    if device.type != "cuda" or not isinstance(inputs, Tensor):
        return inputs
    free, _ = torch.cuda.mem_get_info(device)
    return inputs.to(device) if inputs.nbytes <= DATA_SHARE * free else inputs
