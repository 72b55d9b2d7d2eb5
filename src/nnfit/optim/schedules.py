"""Learning-rate schedules. A built-in one is a factor on the rate at `steps` out of `total`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.optim import Optimizer, lr_scheduler

from nnfit.choices import SCHEDULES, as_choice, parsed
from nnfit.errors import UserError
from nnfit.instantiate import built_in, find, instantiate, named_by
from nnfit.recipe import Choice

WARM_UP = 0.2

Steps = NDArray[np.int64]  # counted from 0
Factors = NDArray[np.float64]


def constant(steps: Steps, total: int) -> Factors:
    return np.ones_like(steps / total)


def cosine(steps: Steps, total: int) -> Factors:
    return _fall(steps / total)


def one_cycle(steps: Steps, total: int) -> Factors:
    rise = (steps + 1) / (WARM_UP * total)
    return np.where(rise < 1, rise, _fall((steps / total - WARM_UP) / (1 - WARM_UP)))


def step(steps: Steps, total: int) -> Factors:
    return 0.1 ** np.floor(3 * (steps / total))


def exponential(steps: Steps, total: int) -> Factors:
    return 0.01 ** (steps / total)


def _fall(done: Factors) -> Factors:
    return (1 + np.cos(np.pi * done)) / 2


def lr_factors(schedule: str, steps: Steps, total: int) -> Factors:
    return built_in(SCHEDULES[schedule])(steps, total)


def torch_scheduler(
    optimizer: Optimizer, schedule: Choice, epochs: int, steps: int
) -> dict[str, Any]:
    """The user's scheduler as Lightning's `lr_scheduler` config, for a run of this length."""
    path, own = parsed(schedule)
    counts_steps = named_by(find(path), {"total_steps": steps, "step_size_up": steps})
    interval = own.pop("interval", "step" if counts_steps else "epoch")
    if interval not in ("step", "epoch"):
        raise UserError(f"schedule.interval={interval} is not allowed. Give step or epoch.")
    length, lr = steps if interval == "step" else epochs, optimizer.param_groups[0]["lr"]
    scheduler = instantiate(
        as_choice(path, own), optimizer, T_max=length, total_steps=length, max_lr=lr
    )
    if not isinstance(scheduler, lr_scheduler.LRScheduler):
        raise UserError(f"{path} is not a subclass of torch.optim.lr_scheduler.LRScheduler.")
    on_plateau = isinstance(scheduler, lr_scheduler.ReduceLROnPlateau)
    return {"scheduler": scheduler, "interval": interval, "reduce_on_plateau": on_plateau}
