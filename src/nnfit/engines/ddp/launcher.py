"""What torchrun or srun has told this process. Reading it needs no torch."""

import os
from functools import cache
from typing import NamedTuple


class Place(NamedTuple):
    rank: int
    ranks: int


@cache  # Lightning deletes WORLD_SIZE after a fit
def launched() -> Place | None:
    """This process's place, or None unless it is one of several that are meant to train together.

    srun sets no MASTER_ADDR, so its tasks stay independent commands unless the user sets one.
    """
    for rank, ranks in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        if {"MASTER_ADDR", rank, ranks} <= os.environ.keys() and int(os.environ[ranks]) > 1:
            return Place(int(os.environ[rank]), int(os.environ[ranks]))
    return None
