"""The one test of whether a lower held-out loss is more than chance."""

import math

import numpy as np
from numpy.typing import ArrayLike

LEAST_GAIN = 0.01
# A ratio of losses that counts by itself, where so few units would leave a t test blind.
PLAIN_RATIO = 4.0


def is_clearly_lower(
    losses: ArrayLike,
    others: ArrayLike,
    units: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> bool:
    """Whether `losses` lie below `others` by 1% and beyond chance. All have an entry per row.

    Rows with equal `units` share their luck, so together they count as one piece of evidence.
    """
    pairs = np.array([np.asarray(losses), np.asarray(others)], dtype=float)
    pairs *= 1 if weights is None else np.asarray(weights)
    if units is not None:
        place = np.unique_inverse(np.asarray(units)).inverse_indices
        pairs = np.array([np.bincount(place, each) for each in pairs])
    if pairs.shape[1] < 2 or not 0 < pairs.max() < math.inf:
        return False
    ours, theirs = pairs / pairs.max()  # the square of a loss may overflow
    gains, count = theirs - ours, len(ours)
    # Two mean squares of `count` independent errors each have a log ratio of SD 2 / sqrt(count).
    if theirs.mean() > max(PLAIN_RATIO, math.exp(5 / math.sqrt(count))) * ours.mean():
        return True
    chance = student(count - 1) * gains.std(ddof=1) / math.sqrt(count)
    return bool(gains.mean() > max(chance, LEAST_GAIN * theirs.mean()))


def student(freedom: int) -> float:
    """The 97.5% quantile of Student's t, as a series in 1 / freedom: within 1% from 2 on."""
    series = sum(c / freedom**n for n, c in enumerate((1.96, 2.372, 2.823, 2.556, 1.590)))
    return 12.706 if freedom == 1 else series
