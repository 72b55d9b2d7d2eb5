"""The simple model that a network has to beat, fitted to the same rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.data.dataset import Store
from nnfit.data.folds import Fold, Split, spread
from nnfit.data.samples import row_weights
from nnfit.data.sources import source_of
from nnfit.evaluation.blending import Jury, select
from nnfit.evaluation.linear import Design, LinearFit
from nnfit.objectives.scores import average_prediction, decode

MOST_VALUES = 2**24  # of dense features; more rows than that would hardly move a linear fit
MOST_SPARSE_ROWS = 100_000
TUNED_BELOW = 50  # rows for each feature. With more, no ridge would gain much
RIDGES = torch.logspace(1, -8, 19, dtype=torch.float64).tolist()  # for each row, strongest first
PAST_THE_BEST = 1.03  # times the lowest held-out loss, from which weaker ridges are not tried


@dataclass(frozen=True)
class FittedBaseline:
    fold: Fold
    outputs: Callable[[Tensor], Tensor]  # scaled inputs -> what a network would put out
    weights: dict[str, Tensor] | None = None  # of a `linear` network that does the same

    def apply_to(self, inputs: Store, rows: Tensor | None = None) -> Tensor:
        rows = torch.arange(len(inputs)) if rows is None else rows
        parts = self.fold.batches(rows)
        outputs = torch.cat([self.outputs(self.fold.scaler(inputs[part])) for part in parts])
        return decode(outputs, *self.fold.target_scaling, self.fold.dataset.spec)

    def held_out(self) -> Tensor:
        return self.apply_to(self.fold.dataset.rows.inputs, self.fold.val)


class Tuned(NamedTuple):
    ridge: float | None
    held_out: Tensor


@dataclass(frozen=True, eq=False)
class Baseline:
    """Least squares or logistic regression. Where rows are few for the features, it has the ridge
    that predicts held-out rows best."""

    split: Split

    @property
    def name(self) -> str:
        dataset = self.split.kept.dataset
        names = ("logistic regression" if t.classes else "straight line" for t in dataset.targets)
        return source_of(dataset.encoder).baseline_name or " and ".join(dict.fromkeys(names))

    @cached_property
    def kept(self) -> FittedBaseline:
        if self._is_tuned:
            return self._kept_problem.solve(self._tuned.ridge)
        return self._kept_problem.solve()

    @cached_property
    def held_out(self) -> Tensor:
        """Predictions in the order of `split.held_out`."""
        if self._is_tuned:
            return self._tuned.held_out
        folds, kept = self.split.folds, self.split.kept
        return torch.cat(
            [(self.kept if f is kept else TrainingSet(f).solve()).held_out() for f in folds]
        )

    @cached_property
    def average(self) -> Tensor:
        """Held-out predictions that ignore the inputs: each fold's mean, or its class shares."""
        by_fold = []
        for fold in self.split.folds:
            rows, spec = fold.dataset.rows, fold.dataset.spec
            mean = average_prediction(
                rows.targets[fold.train], spec, 0.5, row_weights(rows)[fold.train]
            )
            by_fold.append(mean.expand(len(fold.val), -1))
        return torch.cat(by_fold)

    @cached_property
    def _kept_problem(self) -> TrainingSet:
        return TrainingSet(self.split.kept)

    @property
    def _is_tuned(self) -> bool:
        return bool(self.split.folds) and self._kept_problem.needs_ridge

    @cached_property
    def _tuned(self) -> Tuned:
        jury = Jury.of(self.split)
        predictions = list(self._path(jury))
        best, held_out = select(predictions.__getitem__, len(predictions), jury)
        return Tuned(RIDGES[best], held_out)

    def _path(self, jury: Jury) -> Iterator[Tensor]:
        """Held-out predictions for one ridge after another, until they are clearly past help."""
        kept, losses = self.split.kept, []
        problems = [self._kept_problem if f is kept else TrainingSet(f) for f in self.split.folds]
        for ridge in RIDGES:
            predictions = torch.cat([problem.held_out(ridge) for problem in problems])
            yield predictions
            losses.append(float(jury.losses(predictions).sum()))
            has_settled = len(losses) > 8 and abs(losses[-1] / (losses[-2] or 1) - 1) < 1e-3
            if losses[-1] > PAST_THE_BEST * min(losses) or has_settled:
                return


class TrainingSet:
    """One fold's training rows, as the baseline sees them."""

    def __init__(self, fold: Fold) -> None:
        self.fold, self.spec = fold, fold.dataset.spec
        source = source_of(fold.dataset.encoder)
        self.own = source.own_baseline(fold)
        self.features, self.count = source.features(self.spec.inputs)
        self.is_sparse = self._features_of(fold.train[:1]).is_sparse

    @property
    def needs_ridge(self) -> bool:
        """Whether to tune one. Sparse features, such as words, always have the default."""
        return not self.is_sparse and 1 < self.count > len(self.fold.train) / TUNED_BELOW

    def solve(self, ridge: float | None = None) -> FittedBaseline:
        if self.own:
            return FittedBaseline(self.fold, self.own)
        weight, bias = self._coefficients(ridge)
        named = {"output_linear.weight": weight, "output_linear.bias": bias}
        return FittedBaseline(
            self.fold,
            lambda x: self.features(x) @ weight.T + bias,
            None if self.is_sparse else named,
        )

    def held_out(self, ridge: float) -> Tensor:
        weight, bias = self._coefficients(ridge)
        return decode(self._val @ weight.T + bias, *self.fold.target_scaling, self.spec)

    def _coefficients(self, ridge: float | None) -> tuple[Tensor, Tensor]:
        weights, biases = zip(*(fit.solve(ridge) for fit in self._fits), strict=True)
        return torch.cat(weights), torch.cat(biases)

    @cached_property
    def _fits(self) -> list[LinearFit]:
        most = (
            MOST_SPARSE_ROWS if self.is_sparse else max(MOST_VALUES // self.count, 4 * self.count)
        )
        rows = spread(self.fold.train, most)
        design = Design(self._features_of(rows), row_weights(self.fold.dataset.rows)[rows])
        columns = zip(self.spec.targets, self.fold.targets(rows, torch.float64).T, strict=True)
        return [LinearFit(design, y, len(target.classes)) for target, y in columns]

    @cached_property
    def _val(self) -> Tensor:
        return self._features_of(self.fold.val)

    def _features_of(self, rows: Tensor) -> Tensor:
        parts = self.fold.batches(rows)
        return torch.cat([self.features(self.fold.inputs(part, torch.float64)) for part in parts])
