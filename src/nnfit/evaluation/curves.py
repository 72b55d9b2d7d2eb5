"""The low-order curve that predicts a calibration's held-out rows best."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.data.folds import Fold, Split
from nnfit.data.samples import sample_of
from nnfit.evaluation.blending import Jury, select
from nnfit.networks.curves import Curve, Cycles, Exponentials, Polynomial, Separable
from nnfit.networks.fitting import TrainingSample
from nnfit.objectives.scores import decode
from nnfit.recipe import Architecture
from nnfit.spec import Spec

MOST_DEGREE = 5
POINTS_PER_PARAMETER = 2  # distinct points, for a curve with rates to search for
SEPARABLE: dict[str, type[Separable]] = {"exponentials": Exponentials, "cycles": Cycles}


class FittedCurve(NamedTuple):
    design: Architecture
    curve: Curve


def best_curve(split: Split) -> tuple[FittedCurve, Tensor] | None:
    """The curve, fitted to the kept rows, and held-out predictions that its choice did not flatter.

    None if no curve suits the table.
    """
    spec = split.kept.dataset.spec
    if not Polynomial.suits(spec):
        return None
    folds = dict.fromkeys([*split.folds, split.kept])
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        fits = {fold: dict(_curves(sample_of(fold, torch.float64), spec)) for fold in folds}
        names = [name for name in fits[split.kept] if all(name in each for each in fits.values())]
        predictions = [
            torch.cat([_held_out(fits[fold][name].curve, fold) for fold in split.folds])
            for name in names
        ]
    if not names:
        return None
    best, held_out = select(predictions.__getitem__, len(names), Jury.of(split))
    return fits[split.kept][names[best]], held_out


def _curves(sample: TrainingSample, spec: Spec) -> Iterator[tuple[str, FittedCurve]]:
    """Each candidate that the sample has enough distinct points for, the simplest first."""
    points, numbers = _points(sample.x), sample.x.shape[1]
    for degree in range(2, MOST_DEGREE + 2 - numbers):
        if math.comb(degree + numbers, numbers) < points + (degree == 2):
            design = Architecture("polynomial", degree)
            (polynomial := Polynomial(spec, design).double()).fit_(sample)
            yield f"degree {degree}", FittedCurve(design, polynomial)
    for name, kind in SEPARABLE.items():
        if kind.suits(spec) and (rates := _rates(kind, sample, points)) is not None:
            design = Architecture(name, len(rates))
            (curve := kind(spec, design).double()).fit_(sample, rates)
            yield name, FittedCurve(design, curve)


def _points(x: Tensor) -> int:
    """How many distinct rows there are or, if a lone input lies in tight clusters, clusters."""
    steps = x[:, 0].sort().values.diff()
    wide = steps[steps > 0.03 * steps.sum()]
    is_clustered = x.shape[1] == 1 and wide.sum() > 0.95 * steps.sum()
    return len(wide) + 1 if is_clustered else len(x.unique(dim=0))


def _rates(kind: type[Separable], sample: TrainingSample, points: int) -> Tensor | None:
    """Of as many components as the Bayesian information criterion supports."""
    most = (points // POINTS_PER_PARAMETER - 1 - kind.trend) // (kind.each + 1)
    best, lowest, rows = None, math.inf, len(sample.x)
    counts = range(1, min(most, kind.most_components) + 1)
    for count, (rates, error) in zip(counts, kind.search(sample), strict=False):
        # A rate counts twice, for having been picked among many.
        criterion = rows * math.log(error + 1e-24) + count * (kind.each + 2) * math.log(rows)
        if criterion < lowest:
            best, lowest = rates, criterion
        elif best is None or count > len(best) + 1:
            break
    return best


def _held_out(curve: Curve, fold: Fold) -> Tensor:
    outputs = curve(fold.inputs(fold.val, torch.float64))
    return decode(outputs, *fold.target_scaling, fold.dataset.spec)
