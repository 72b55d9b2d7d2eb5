"""Whether rows that are near in time share their errors."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from nnfit.spec import Spec

FEWEST_ROWS = 30
WINDOWS = (1, 8, 64)  # earlier rows whose mean error may foretell a row's
BEYOND_CHANCE = 3.5  # standard errors, for several windows and targets
LEAST_CORRELATION = 0.1


def residuals(predictions: Tensor, targets: Tensor, spec: Spec) -> Tensor:
    """What happened less what was predicted, with a column per quantity and per class."""
    columns = zip(spec.targets, targets.T, strict=True)
    actual = [F.one_hot(y.long(), t.width) if t.classes else y[:, None] for t, y in columns]
    return torch.cat(actual, dim=1) - predictions


def shared_in_time(errors: Tensor, times: Tensor) -> float:
    """How well the errors of earlier rows foretell a row's, as a correlation, or 0 if that could
    be chance: (N, outputs), (N,)."""
    if len(times) < FEWEST_ROWS:
        return 0.0
    # The file's order within one moment may be that of the target.
    shuffled = torch.randperm(len(times), generator=torch.Generator().manual_seed(0))
    errors = errors[shuffled[times[shuffled].argsort(stable=True)]]
    errors = errors - errors.mean(dim=0)
    size = errors.abs().mean(dim=0).clamp(min=1e-300)
    errors = (errors / size).clamp(-4, 4)  # so that one large error neither hides nor feigns it
    errors -= errors.mean(dim=0)
    sums, found = F.pad(errors.cumsum(dim=0), (0, 0, 1, 0)), 0.0
    for window in (each for each in WINDOWS if each <= len(times) / 8):
        earlier = sums[window:-1] - sums[: -window - 1]
        found = max(found, float(F.cosine_similarity(errors[window:], earlier, dim=0).max()))
    return found if found > max(BEYOND_CHANCE / math.sqrt(len(times)), LEAST_CORRELATION) else 0.0
