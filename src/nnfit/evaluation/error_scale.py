"""How large a row's error is likely to be, learned from held-out errors.

The logarithm of that size is a sum of ramps in the prediction and in the inputs, fitted as a gamma
regression with a ridge. Ramps are flat beyond the held-out rows, so no input can blow up a width.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnfit.data.folds import spread
from nnfit.evaluation.crossfit import Parts, Sample

PREDICTION, LOGARITHM = 0, 1  # the first two columns that ramps read; the inputs follow
FEWEST_ROWS, FEWEST_UNITS = 30, 8
PREDICTION_KNOTS = (0, 0.02, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.98, 1)  # quantiles
INPUT_KNOTS = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)
MOST_COLUMNS = 16
MOST_CELLS = 2**18  # that are searched for those columns
PENALTIES = (0.3, 3.0, 30.0, 300.0)
EDGES = (0.18, 0.22, 0.38, 0.42, 0.58, 0.62, 0.78, 0.82)  # of ramps from each fifth to the next
FEWEST_IN_A_FIFTH = 50
UNEVEN = 2.7  # standard errors, which chance gives one of five fifths in one fit of thirty
WILD = 4.0  # an error beyond this many of its scale pulls no harder
STEPS = 3  # of Fisher scoring


class ErrorScale(nn.Module):
    """Predictions (B,) and encoded rows (B, C) -> (B,): each row's error, against a usual one."""

    columns: Tensor  # (R,) what each ramp reads: a column of `_values`
    starts: Tensor
    slopes: Tensor
    gaps: Tensor  # what a ramp gives for a missing value
    weights: Tensor

    def __init__(
        self, columns: Tensor, starts: Tensor, slopes: Tensor, gaps: Tensor, weights: Tensor
    ) -> None:
        super().__init__()
        buffers = {"columns": columns, "starts": starts, "slopes": slopes, "gaps": gaps}
        for name, values in (buffers | {"weights": weights}).items():
            self.register_buffer(name, values)
        self.reads_rows = bool((columns > LOGARITHM).any())

    def forward(self, predictions: Tensor, rows: Tensor) -> Tensor:
        values = _values(predictions, rows if self.reads_rows else None)
        ramps = _Ramps(self.columns, self.starts, self.slopes, self.gaps)
        return (ramps.heights(values) * self.weights).sum(dim=1).exp()


class _Ramps(NamedTuple):
    columns: Tensor
    starts: Tensor
    slopes: Tensor
    gaps: Tensor

    def at(self, which: Tensor) -> _Ramps:
        return _Ramps(*(part[which] for part in self))

    def joined(self, other: _Ramps) -> _Ramps:
        return _Ramps(*map(torch.cat, zip(self, other, strict=True)))

    def heights(self, values: Tensor) -> Tensor:
        """(B, 2 + C) -> (B, R), from 0 to 1."""
        read = values.index_select(1, self.columns)
        return torch.where(read.isnan(), self.gaps, (read - self.starts) * self.slopes).clamp(0, 1)


def fit_scale(
    errors: Tensor, predictions: Tensor, rows: Tensor | None, parts: Parts, level: float
) -> tuple[ErrorScale | None, Tensor]:
    """The simplest scale that the errors prove, if any, and each row's by the other parts' errors.

    `rows` are the encoded inputs, if they are columns of numbers. `level` is the usual interval's.
    """
    sizes = errors.abs() / errors.abs().mean()
    is_enough = len(errors) >= FEWEST_ROWS and parts.sample.units.max() + 1 >= FEWEST_UNITS
    if not is_enough or not sizes.isfinite().all():
        return None, torch.ones_like(errors)
    values = _values(predictions, rows)
    best = next(candidates := _candidates(values, sizes, parts))
    for fit in candidates:
        best = fit if parts.sample.proves(best.losses - fit.losses) else best
    best = _evened(best, values, sizes, parts, level)
    if not len(best.weights):
        return None, torch.ones_like(errors)
    return ErrorScale(*best.ramps, best.weights), best.scales


def _values(predictions: Tensor, rows: Tensor | None) -> Tensor:
    """What ramps read: (B, 2 + C)."""
    own = torch.stack([predictions, predictions.clamp(min=1e-30).log()], dim=1)
    return own if rows is None else torch.cat([own, rows], dim=1)


class _Fit(NamedTuple):
    ramps: _Ramps
    weights: Tensor  # (R,)
    scales: Tensor  # (N,) by the other parts, in the units that `weights` give
    losses: Tensor  # (N,) of those scales


def _candidates(values: Tensor, sizes: Tensor, parts: Parts) -> Iterator[_Fit]:
    """From the simplest: one size, a power of the prediction, any curve in it, and the inputs."""
    along = _ramps(values, torch.tensor([PREDICTION]), PREDICTION_KNOTS)
    power = along.at(torch.arange(0))
    yield _regress(power, values, sizes, parts)
    # One ramp in the logarithm gives an error in percent, and few rows are enough to learn it.
    if (is_positive := values[:, PREDICTION] > 0).double().mean() > 0.9:
        power = _ramps(values[is_positive], torch.tensor([LOGARITHM]), (0, 1))
        yield _regress(power, values, sizes, parts)
    yield (curve := _regress(power.joined(along), values, sizes, parts))
    if values.shape[1] > LOGARITHM + 1:
        across = _telling(values, sizes / curve.scales)
        if len(across.columns):
            yield _regress(curve.ramps.joined(across), values, sizes, parts)


def _evened(fit: _Fit, values: Tensor, sizes: Tensor, parts: Parts, level: float) -> _Fit:
    """Rescale any fifth of the predictions that `fit` would clearly cover too much or too little.

    The regression follows the errors' mean size, and their shape may change along the range too.
    """
    starts, ends = (
        spread(values[:, PREDICTION], 20_000).quantile(values.new_tensor(EDGES)).view(4, 2).T
    )
    if len(sizes) < 5 * FEWEST_IN_A_FIFTH or not (slopes := 1 / (ends - starts)).isfinite().all():
        return fit
    steps = _Ramps(torch.full((4,), PREDICTION), starts, slopes, torch.zeros_like(starts))
    heights, ratios = steps.heights(values), sizes / fit.scales
    usual, fifths = spread(ratios, 20_000).quantile(level), heights.round().sum(dim=1)
    offsets = sizes.new_zeros(len(parts.weights), 5)  # logarithms, without each part
    for fifth in range(5):
        rows = (fifths == fifth) & (parts.sample.weights > 0)
        if rows.sum() >= FEWEST_IN_A_FIFTH:
            held = Sample.of(*(each[rows] for each in parts.sample)).estimate(ratios[rows] <= usual)
            if abs(held.mean - level) > UNEVEN * math.sqrt(level * (1 - level) / held.rows):
                own = ratios[rows].where(parts.weights[:, rows] > 0, math.nan)
                logs = (own.nanquantile(level, dim=1) / usual).log()
                offsets[:, fifth] = logs.nan_to_num(0, 0, 0)
    if not offsets.any():
        return fit
    weights = offsets.diff(dim=1)
    logs = parts.crossed(offsets[:, :1] + weights @ heights.T) - offsets[-1, 0]
    weights, scales = torch.cat([fit.weights, weights[-1]]), fit.scales * logs.exp()
    return _Fit(fit.ramps.joined(steps), weights, scales, fit.losses)


def _ramps(values: Tensor, columns: Tensor, shares: tuple[float, ...]) -> _Ramps:
    """For each column, ramps between the given quantiles, and a step that only a gap takes."""
    sample = spread(values, 2_000)[:, columns]
    places = torch.tensor(shares, dtype=torch.float64)
    # A knot lies between two quantiles, so that the model does not store some row's own value.
    around = torch.stack([places - 0.004, places + 0.004]).clamp(0, 1)
    knots = sample.nanquantile(around.flatten(), dim=0).T.unflatten(1, (2, -1)).mean(dim=1)
    flat = knots.new_zeros(len(columns), 1)
    starts = torch.cat([knots[:, :-1], flat], dim=1)
    slopes = torch.cat([1 / knots.diff(dim=1), flat], dim=1)
    gaps = torch.cat([1 - (places[:-1] + places[1:]) / 2, torch.ones(1)]).expand_as(slopes)
    useful = slopes.isfinite()
    useful[:, -1] = sample.isnan().any(dim=0)
    return _Ramps(columns[:, None].expand_as(slopes), starts, slopes, gaps).at(useful)


def _telling(values: Tensor, ratios: Tensor) -> _Ramps:
    """Ramps in the inputs with which `ratios` rise or fall by more than chance gives any."""
    rows = spread(torch.arange(len(values)), MOST_CELLS // values.shape[1])
    ramps = _ramps(values[rows], torch.arange(LOGARITHM + 1, values.shape[1]), INPUT_KNOTS)
    heights, ratios = ramps.heights(values[rows]), (ratios / ratios.mean())[rows].clamp(max=WILD)
    heights, ratios = heights - heights.mean(dim=0), ratios - ratios.mean()
    z = (ratios @ heights / heights.norm(dim=0) / ratios.std()).nan_to_num().abs()
    by_column = z.new_zeros(values.shape[1]).scatter_reduce(0, ramps.columns, z, "amax")
    leading = by_column.topk(min(MOST_COLUMNS, len(by_column)))
    chance = math.sqrt(2 * math.log(len(z) + 1))
    return ramps.at(torch.isin(ramps.columns, leading.indices[leading.values > chance]))


def _regress(ramps: _Ramps, values: Tensor, sizes: Tensor, parts: Parts) -> _Fit:
    """Fit every penalty without each part at once, and keep the penalty that predicts best."""
    design = F.pad(ramps.heights(values), (0, 1), value=1.0)  # (N, R + 1), ending in the intercept
    penalties = torch.tensor(PENALTIES)[:, None, None].repeat(1, 1, design.shape[1])
    penalties[..., F.pad(ramps.columns == LOGARITHM, (0, 1), value=True)] = 1e-3
    grams = torch.stack([design.T * weights @ design for weights in parts.weights])
    # With a log link the curvature does not depend on the fit, so it is inverted once.
    inverses = torch.linalg.inv(grams + penalties.diag_embed())  # (L, P + 1, R + 1, R + 1)

    def step(pulls: Tensor, weights: Tensor | float) -> Tensor:
        gradient = (pulls * parts.weights) @ design - penalties * weights
        return weights + (inverses @ gradient[..., None])[..., 0]

    weights = step((sizes + 1e-3).log() + 0.5, 0.0)  # least squares on logarithms starts it off
    for _ in range(STEPS):
        weights = step((sizes / (weights @ design.T).exp()).clamp(max=WILD) - 1, weights)
    logs = parts.crossed(weights @ design.T)  # (L, N)
    ratios = sizes / logs.exp()
    losses = logs + ratios.clamp(max=WILD) + WILD * (ratios / WILD).clamp(min=1).log()
    best = int((losses @ parts.weights[-1]).argmin())
    kept = weights[best, -1]
    return _Fit(ramps, kept[:-1], (logs[best] - kept[-1]).exp(), losses[best])
