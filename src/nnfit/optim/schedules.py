"""Learning-rate schedules, as a factor on the rate that depends only on how far training is."""

import numpy as np
from numpy.typing import NDArray

from nnfit.recipe import Schedule

WARM_UP = 0.2


def lr_factors(schedule: Schedule, steps: NDArray[np.int64], total: int) -> NDArray[np.float64]:
    """The factor for each of `steps`, which count from 0."""
    done = steps / total
    match schedule:
        case "constant":
            return np.ones_like(done)
        case "cosine":
            return _fall(done)
        case "one_cycle":
            rise = (steps + 1) / (WARM_UP * total)
            return np.where(rise < 1, rise, _fall((done - WARM_UP) / (1 - WARM_UP)))
        case "step":
            return 0.1 ** np.floor(3 * done)
        case "exponential":
            return 0.01**done


def _fall(done: NDArray[np.float64]) -> NDArray[np.float64]:
    return (1 + np.cos(np.pi * done)) / 2
