"""The simple model that a network has to beat, fitted to the same rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnfit.data.dataset import Store
from nnfit.data.folds import Fold, Split, spread
from nnfit.networks.dense import flattening
from nnfit.objectives.scores import average_prediction, decode
from nnfit.spec import Images, Pairs, Spec, Tabular, Tokens, rows_at_once

MOST_VALUES = 2**24  # of dense features; more rows than that would hardly move a linear fit
THUMBNAIL = 8
SHRINKAGE = 5.0  # ratings' worth of belief that a user or an item is average


@dataclass(frozen=True)
class Fitted:
    fold: Fold
    outputs: Callable[[Tensor], Tensor]  # scaled inputs -> what a network would put out
    weight: Tensor
    bias: Tensor

    def apply_to(self, inputs: Store, rows: Tensor | None = None) -> Tensor:
        spec = self.fold.dataset.spec
        rows = torch.arange(len(inputs)) if rows is None else rows
        parts = rows.split(rows_at_once(spec.inputs))
        outputs = torch.cat([self.outputs(self.fold.scaler(inputs[part])) for part in parts])
        return decode(outputs, *self.fold.target_scaling, spec)


@dataclass(frozen=True, eq=False)
class Baseline:
    split: Split

    @property
    def name(self) -> str:
        spec = self.split.kept.dataset.spec
        if isinstance(spec.inputs, Pairs):
            return "user and item means"
        names = ("logistic regression" if t.classes else "straight line" for t in spec.targets)
        return " and ".join(dict.fromkeys(names))

    @cached_property
    def kept(self) -> Fitted:
        return _fit(self.split.kept)

    @cached_property
    def held_out(self) -> Tensor:
        """Predictions in the order of `split.held_out`."""
        fits = [self.kept if fold is self.split.kept else _fit(fold) for fold in self.split.folds]
        return torch.cat([fit.apply_to(fit.fold.dataset.rows.inputs, fit.fold.val) for fit in fits])

    @cached_property
    def average(self) -> Tensor:
        """Held-out predictions that ignore the inputs: each fold's mean, or its class shares."""
        by_fold = []
        for fold in self.split.folds:
            seen = fold.dataset.rows.targets[fold.train]
            mean = average_prediction(seen, fold.dataset.spec, prior=0.5)
            by_fold.append(mean.expand(len(fold.val), -1))
        return torch.cat(by_fold)


def _fit(fold: Fold) -> Fitted:
    spec = fold.dataset.spec
    if isinstance(spec.inputs, Pairs) and not spec.targets[0].classes:
        return _fit_means(fold, spec.inputs)
    features, count = _features(spec)
    is_dense = isinstance(spec.inputs, Tabular | Images)
    rows = spread(fold.train, max(MOST_VALUES // count, 4 * count) if is_dense else 100_000)
    x = torch.cat([features(fold.inputs(part, torch.float64)) for part in fold.batches(rows)])
    solved = [
        _logistic(x, y.long(), target.width) if target.classes else _least_squares(x, y)
        for target, y in zip(spec.targets, fold.targets(rows, torch.float64).T, strict=True)
    ]
    weight, bias = (torch.cat(pieces) for pieces in zip(*solved, strict=True))
    return Fitted(fold, lambda x: features(x) @ weight.T + bias, weight, bias)


def _features(spec: Spec) -> tuple[Callable[[Tensor], Tensor], int]:
    """A table's columns, a thumbnail's pixels, or which words or ids occur: (B, count) float64."""
    match spec.inputs:
        case Images(channels):
            count = channels * THUMBNAIL**2
            return lambda x: F.adaptive_avg_pool2d(x, THUMBNAIL).flatten(1).double(), count
        case Tokens(vocabulary):
            return lambda ids: _occurrences(ids, vocabulary), vocabulary
        case Pairs(users, items):
            return lambda x: _occurrences(
                x + torch.tensor([0, users]), users + items
            ), users + items
    layers, count = flattening(spec.inputs)
    return nn.Sequential(layers), count


def _occurrences(ids: Tensor, count: int) -> Tensor:
    rows, places = ids.nonzero().T
    cells = torch.stack([rows, ids[rows, places].long()])
    ones = torch.ones(len(rows), dtype=torch.float64)
    return torch.sparse_coo_tensor(cells, ones, (len(ids), count), check_invariants=False)


def _least_squares(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    if x.is_sparse:  # more words than rows: only a ridge makes the fit unique
        return _penalized(x, 1, lambda outputs: (outputs[:, 0] - y).square().sum() / 2)
    center, size = x.mean(dim=0), x.std(dim=0, correction=0)
    size = size.where(size > 1e-12 * center.abs(), 1)
    z = (x - center) / size
    weight = torch.linalg.pinv(z.T @ z, rtol=1e-12, hermitian=True) @ (z.T @ (y - y.mean())) / size
    return weight[None], (y.mean() - center @ weight)[None]


def _logistic(x: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    return _penalized(x, classes, lambda logits: F.cross_entropy(logits, labels, reduction="sum"))


@torch.enable_grad()
def _penalized(x: Tensor, width: int, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Minimize loss + |weight|^2 / 2."""
    weight = torch.zeros(width, x.shape[1], dtype=x.dtype, requires_grad=True)
    bias = torch.zeros(width, dtype=x.dtype, requires_grad=True)
    solver = torch.optim.LBFGS(
        [weight, bias],
        max_iter=100,
        tolerance_grad=1e-4,
        tolerance_change=1e-7,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Tensor:
        solver.zero_grad()
        value = (loss(x @ weight.T + bias) + weight.square().sum() / 2) / len(x)
        value.backward()
        weight.grad = weight.grad.contiguous()  # type: ignore[union-attr]
        return value

    solver.step(closure)
    return weight.detach(), bias.detach()


def _fit_means(fold: Fold, pairs: Pairs) -> Fitted:
    """A mean, and shrunken offsets for users and items, each fitted in turn to what is left."""
    ids = fold.inputs(fold.train, torch.float64).long() + torch.tensor([0, pairs.users])
    y = fold.targets(fold.train, torch.float64)[:, 0]
    offsets, mean = y.new_zeros(pairs.users + pairs.items), y.mean()
    counts = ids.flatten().bincount(minlength=len(offsets))
    for side in (1, 0) * 10:
        left = (y - mean - offsets[ids[:, 1 - side]]) / (counts + SHRINKAGE)[ids[:, side]]
        offsets.index_fill_(0, ids[:, side], 0).index_add_(0, ids[:, side], left)
    users, items = offsets.split([pairs.users, pairs.items])
    return Fitted(fold, lambda x: (mean + users[x[:, 0]] + items[x[:, 1]])[:, None], offsets, mean)
