"""An MLP for tables with steps, kinks, heavy tails and columns that do not matter.

Each number is cut at its quantiles into ramps (Gorishniy et al. 2022). Every ramp and every column
has a learned scale, and an L1 penalty on the scales leaves the few thresholds that matter, much as
a tree picks its splits.
"""

import math
from collections import OrderedDict
from itertools import accumulate
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnfit.networks.fitting import TrainingSample
from nnfit.networks.layers import hidden_layers
from nnfit.recipe import Architecture
from nnfit.spec import Spec, Tabular

MOST_BINS = 64  # of one number
CLIP = 4.0  # spreads from its median, beyond which only a number's last ramp follows it
MOST_LIT_LEVELS = 200  # a category with more has a short vector per level, and no one-hot code
LEVEL_SIZE = 2
# Scales and level vectors are stored divided by this, so that Adam moves them that much faster.
HASTE = 10.0
SKEWED = 0.8  # the skewness from which a target of one sign is predicted through its logarithm


class Ramps(nn.Module):
    """(numbers, B) -> (size, B): each number, clipped, and then the ramps between its quantiles.

    `fit_` shares the ramps out among the numbers. One that is left over stays at 0.
    """

    columns: Tensor
    start: Tensor
    slope: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, numbers: int, bins: int, height: float) -> None:
        super().__init__()
        self.height = height
        size = numbers * (1 + bins)
        self.register_buffer("columns", torch.arange(size) % max(numbers, 1))
        for name, value in {"start": 0.0, "slope": 1.0, "low": -CLIP, "high": CLIP}.items():
            self.register_buffer(name, torch.full((size, 1), value))

    def forward(self, x: Tensor) -> Tensor:
        lines = (F.embedding(self.columns, x) - self.start) * self.slope
        return lines.maximum(self.low).minimum(self.high)  # twice as fast as `clamp`

    def fit_(self, x: Tensor) -> None:
        ordered = x.sort(dim=1).values
        median, spread = _median_and_spread(ordered)
        columns, starts, ends = _bins(ordered, len(self.columns) - len(x))
        whole, binned = slice(len(x)), slice(len(x), len(x) + len(columns))
        self.slope.zero_()
        self.start[whole, 0], self.slope[whole, 0] = median, (1 / spread).where(spread > 0, 0)
        self.columns[binned], self.start[binned, 0] = columns, starts
        self.slope[binned, 0] = self.height / (ends - starts)
        self.low[binned], self.high[binned] = 0, self.height
        self.slope.nan_to_num_(posinf=0)
        # Features are centred, which the optimizer needs, by moving each ramp down.
        mean = self(x[:, :: math.ceil(x.shape[1] / 512)]).mean(dim=1, keepdim=True)
        self.start += (mean / self.slope).where(self.slope > 0, 0)
        self.low -= mean
        self.high -= mean


def _median_and_spread(ordered: Tensor) -> tuple[Tensor, Tensor]:
    """Of each sorted row. The spread is by the quartiles, or the deviation if those coincide, and
    for a flag the distance between its two values."""
    last = ordered.shape[1] - 1
    least, lower, median, upper, most = ordered[:, [last * n // 4 for n in range(5)]].T
    is_flag = (ordered.diff(dim=1) > 0).sum(dim=1) <= 1
    spread = ((upper - lower) / 1.35).where(upper > lower, ordered.std(dim=1, correction=0))
    return median, (most - least).where(is_flag, spread)


def _bins(ordered: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """At most `most` bins of the sorted rows of `ordered`: the row, start and end of each.

    Edges are evenly spaced in the mean of two ranks, among all values and among distinct ones, so
    that a value which most rows share does not take up the bins of the others.
    """
    is_new = F.pad(ordered.diff(dim=1) > 0, (1, 0), value=True)
    distinct = is_new.cumsum(dim=1) - 1
    steps = distinct[:, -1:] * (distinct[:, -1:] > 1)  # a flag needs no ramp
    totals = steps.clamp(max=torch.arange(2, MOST_BINS + 1)).sum(dim=0)
    if not (fitting := int((totals <= most).sum())):
        return steps[:0, 0], ordered[:0, 0], ordered[:0, 0]
    bins = fitting + 1
    share = (torch.arange(ordered.shape[1]) / ordered.shape[1] + distinct / steps.clamp(min=1)) / 2
    place = distinct.where(steps <= bins, (share * bins).long().where(distinct < steps, bins))
    place = place.where(is_new, -1).cummax(dim=1).values
    is_edge = F.pad(place.diff(dim=1) > 0, (1, 0), value=True) & (steps > 0)
    rows, edges = is_edge.nonzero()[:, 0], ordered[is_edge]
    inside = rows[:-1] == rows[1:]
    return rows[:-1][inside], edges[:-1][inside], edges[1:][inside]


class Bins(nn.Module):
    """(B, inputs) -> (B, out_features): ramps, one-hot codes, and vectors for the widest codes."""

    lit_columns: Tensor
    lit_levels: Tensor
    shares: Tensor
    wide_columns: Tensor
    offsets: Tensor

    def __init__(self, inputs: Tabular, bins: int, height: float) -> None:
        super().__init__()
        self.numbers, self.ramps = inputs.numbers, Ramps(inputs.numbers, bins, height)
        counts = dict(enumerate(inputs.categories, start=inputs.numbers))
        wide = {column: count for column, count in counts.items() if count > MOST_LIT_LEVELS}
        lit = [(j, level) for j in counts if j not in wide for level in range(1, counts[j])]
        *offsets, levels = accumulate(wide.values(), initial=0)
        indices = {"lit_columns": [j for j, _ in lit], "wide_columns": [*wide], "offsets": offsets}
        for name, index in indices.items():
            self.register_buffer(name, torch.tensor(index, dtype=torch.long), persistent=False)
        codes = torch.tensor([float(level) for _, level in lit])
        self.register_buffer("lit_levels", codes[:, None], persistent=False)
        self.register_buffer("shares", torch.zeros(len(lit), 1))
        if levels:  # from zero, so that a level which training never meets adds nothing
            self.levels = nn.Parameter(torch.zeros(levels, LEVEL_SIZE))
        self.out_features = len(self.ramps.columns) + len(lit) + len(wide) * LEVEL_SIZE

    def forward(self, x: Tensor) -> Tensor:
        x = x.T.contiguous()  # whole rows are quick to pick and to join
        parts = [self.ramps(x)] if self.numbers else []
        if len(self.lit_columns):
            parts.append(self._lights(x) - self.shares)
        if len(self.offsets):
            codes = x[self.wide_columns].long() + self.offsets[:, None]
            parts.append(HASTE * self.levels[codes].mT.flatten(0, 1))
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).T

    def fit_(self, x: Tensor) -> None:
        if self.numbers:
            self.ramps.fit_(x.T[: self.numbers].contiguous())
        self.shares.copy_(self._lights(x.T.contiguous()).mean(dim=1, keepdim=True))

    def sources(self) -> Tensor:
        """The input that each feature comes from: (out_features,)."""
        wide = self.wide_columns.repeat_interleave(LEVEL_SIZE)
        return torch.cat([self.ramps.columns, self.lit_columns, wide])

    def _lights(self, x: Tensor) -> Tensor:
        return (F.embedding(self.lit_columns, x) == self.lit_levels).to(x.dtype)


class ScaledLinear(nn.Linear):
    """A linear layer with a learned scale for each feature, and one for each group of them."""

    groups: Tensor

    def __init__(self, groups: int, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        self.group_scale = nn.Parameter(torch.full((groups,), 1 / HASTE))
        self.feature_scale = nn.Parameter(torch.full((in_features,), 1 / HASTE))
        self.register_buffer("groups", torch.zeros(in_features, dtype=torch.long))

    def forward(self, x: Tensor) -> Tensor:
        scale = self.group_scale.gather(0, self.groups) * self.feature_scale * HASTE**2
        # Scaling the weights spares the backward pass a product for the inputs' gradient.
        return F.linear(x, self.weight * scale, self.bias)


class Link(nn.Module):
    """Starts each output at its target's average. A skewed quantity of one sign is an exponential
    of the output, so effects multiply and the sign is kept, while the loss still asks for means."""

    shift: Tensor
    gain: Tensor
    size: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        for name, value in {"shift": 0.0, "gain": 1.0, "size": 0.0}.items():
            self.register_buffer(name, torch.full((spec.out_features,), value))

    def forward(self, x: Tensor) -> Tensor:
        if all(target.classes for target in self.spec.targets):
            return x + self.shift
        x = x * self.gain
        grown = x.clamp(max=8).exp()
        if self.training:
            # With a slope of 1 in place of its own, squared error has the gradient of the Poisson
            # deviance, which is as unbiased and does not neglect the small values.
            grown = grown.detach() + (x - x.detach())
        return torch.where(self.size == 0, x, self.size * grown) + self.shift

    def fit_(self, sample: TrainingSample) -> None:
        columns = zip(self.spec.targets, self.spec.slices, sample.y.T, sample.zero, strict=True)
        for target, at, y, zero in columns:
            if target.classes:
                shares = sample.mean(F.one_hot(y.long(), target.width))
                self.shift[at] = (shares + 1 / len(y)).log()
                continue
            mean = sample.mean(y)
            spread = sample.mean((y - mean).square()).sqrt()
            skew, size = sample.mean(((y - mean) / spread) ** 3), mean - zero
            if skew * size.sign() > SKEWED and ((y - zero) * size >= 0).all():
                self.shift[at], self.size[at] = zero, size
                self.gain[at] = (spread / size.abs()).clamp(max=1)
            else:
                self.shift[at], self.gain[at] = mean, spread


class Binned(nn.Sequential):
    """`design.embedding` is the number of ramps for each number, on average."""

    ramp_height = 0.6
    # L1 penalties on the scales, times the square root of the number of rows.
    column_penalty, feature_penalty = 0.07, 0.016

    bins: Bins
    link: Link
    strength: Tensor

    def __init__(self, spec: Spec, design: Architecture) -> None:
        assert isinstance(spec.inputs, Tabular)
        bins = Bins(spec.inputs, design.embedding, self.ramp_height)
        hidden = hidden_layers(bins.out_features, design)
        inputs = spec.inputs.numbers + len(spec.inputs.categories)
        hidden[next(iter(hidden))] = ScaledLinear(inputs, bins.out_features, design.widths[0])
        output = nn.Linear(design.widths[-1], spec.out_features)
        super().__init__(OrderedDict(bins=bins, **hidden, output_linear=output, link=Link(spec)))
        self.register_buffer("strength", torch.tensor(0.0))

    def fit_(self, sample: TrainingSample) -> None:
        self.bins.fit_(sample.x)
        self._scaled.groups = self.bins.sources()
        self.link.fit_(sample)
        self.strength.fill_(HASTE / math.sqrt(sample.rows))

    def penalty(self) -> Tensor:
        columns = self._scaled.group_scale.abs().sum()
        features = self._scaled.feature_scale.abs().sum()
        return self.strength * (self.column_penalty * columns + self.feature_penalty * features)

    @property
    def _scaled(self) -> ScaledLinear:
        return cast(ScaledLinear, self[1])


class Smooth(Binned):
    """For a few bins and a smooth activation, which a firm penalty would leave nearly straight."""

    ramp_height = 1.0
    column_penalty, feature_penalty = 0.02, 0.01
