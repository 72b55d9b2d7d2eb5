"""The order of training rows. It depends on the seed and the epoch alone, so both engines see the
same batches and a resumed run picks up where it stopped."""

import math
from functools import lru_cache

import torch
from torch import Tensor

NO_ROW = -1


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
