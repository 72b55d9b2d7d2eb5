"""A fold's training rows with their weights, as the fits that need no engine take them."""

import torch
from torch import Tensor

from nnfit.data.dataset import Rows
from nnfit.data.folds import Fold, spread
from nnfit.networks.fitting import TrainingSample


def row_weights(rows: Rows) -> Tensor:
    """How many observations each row counts as: (N,) float64.

    Small whole numbers are counts. Other weights say only how rows compare, and average 1 here.
    """
    weights = rows.weights
    if weights is None:
        return torch.ones((), dtype=torch.float64).expand(len(rows))
    return weights if rows.are_counted else weights / weights.mean()


def sample_of(fold: Fold, dtype: torch.dtype, most: int = 4096) -> TrainingSample:
    """All of the fold's training rows, or an even spread of `most` of them."""
    rows, (center, scale) = spread(fold.train, most), fold.target_scaling
    weights, zero = row_weights(fold.dataset.rows)[rows].to(dtype), (-center / scale).to(dtype)
    x = torch.cat([fold.inputs(part, dtype) for part in fold.batches(rows)])
    return TrainingSample(x, fold.targets(rows, dtype), weights, zero, len(fold.train))
