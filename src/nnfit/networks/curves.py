"""Smooth curves of few parameters, for calibrations: polynomials, cycles and exponentials.

Each is a linear layer over a few terms. `fit_` solves for it by least squares, so it is fitted
before any optimizer has taken a step.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from nnfit.errors import UserError
from nnfit.networks.fitting import TrainingSample
from nnfit.recipe import Architecture
from nnfit.spec import Spec, Tabular

REACH = 1.5  # half-ranges from the middle of the data, beyond which a power follows its tangent
MOST_TURNS = 200  # of a cycle, over the range of the data
STEEPEST = 100.0  # e-foldings of an exponential, over half that range


class Curve(nn.Module):
    """(B, numbers) -> (B, out_features), by terms of the numbers as they span -1 to 1."""

    most_inputs: ClassVar[int] = 1
    middle: Tensor
    half_range: Tensor

    def __init__(self, spec: Spec, design: Architecture, terms: int) -> None:
        super().__init__()
        if not self.suits(spec):
            raise UserError(
                f"model={design.name} fits quantities to at most {self.most_inputs} numeric "
                "input, and no others. Choose them with data.inputs, or use model=mlp."
            )
        self.register_buffer("middle", torch.zeros(spec.inputs.numbers))
        self.register_buffer("half_range", torch.ones(spec.inputs.numbers))
        self.output_linear = nn.Linear(terms, spec.out_features)

    @classmethod
    def suits(cls, spec: Spec) -> bool:
        few = [Tabular(count + 1) for count in range(cls.most_inputs)]
        return spec.inputs in few and not any(target.classes for target in spec.targets)

    def terms(self, u: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.output_linear(self.terms((x - self.middle) / self.half_range))

    def fit_(self, sample: TrainingSample) -> None:
        middle, half_range = _span(sample.x)
        self.middle.copy_(middle)
        self.half_range.copy_(half_range)
        terms = self.terms((sample.x - middle) / half_range)
        solution = _solve(terms.double(), sample).coefficients
        self.output_linear.bias.copy_(solution[0])
        self.output_linear.weight.copy_(solution[1:].T)


class Polynomial(Curve):
    """Every product of the numbers up to a total degree of `design.width`."""

    most_inputs = 3
    exponents: Tensor

    def __init__(self, spec: Spec, design: Architecture) -> None:
        self.degree, numbers = design.widths[0], min(spec.inputs.numbers, self.most_inputs)
        powers = product(range(self.degree + 1), repeat=numbers)
        exponents = [each for each in powers if 0 < sum(each) <= self.degree]
        super().__init__(spec, design, len(exponents))
        self.register_buffer("exponents", torch.tensor(exponents).T, persistent=False)

    def terms(self, u: Tensor) -> Tensor:
        near = u.clamp(-REACH, REACH)
        lower, powers = torch.ones_like(u), [torch.ones_like(u)]
        for degree in range(1, self.degree + 1):
            powers.append(lower * (near + degree * (u - near)))
            lower = lower * near
        table = torch.stack(powers, dim=2)  # (B, numbers, degree + 1)
        first, *others = (table[:, j].index_select(1, e) for j, e in enumerate(self.exponents))
        return math.prod(others, start=first)


class Solved(NamedTuple):
    basis: Tensor  # orthonormal, for the weighted terms and a constant
    coefficients: Tensor  # the constant's first
    residuals: Tensor  # weighted

    @property
    def error(self) -> float:
        return float(self.residuals.square().sum())


class Separable(Curve):
    """`design.width` components, each with a rate that enters its terms non-linearly.

    Components are added one at a time from a grid of rates. After each, all rates are refined by
    variable projection (Golub and Pereyra 1973), which solves for the linear layer at every step.
    """

    trend: ClassVar[int]  # 1 if the number itself is the first term
    each: ClassVar[int]  # terms of a component
    most_components: ClassVar[int]  # that are worth searching for

    def __init__(self, spec: Spec, design: Architecture) -> None:
        super().__init__(spec, design, self.trend + self.each * design.widths[0])
        self.rates = nn.Parameter(torch.arange(1.0, design.widths[0] + 1))

    @staticmethod
    def components(u: Tensor, rates: Tensor) -> Tensor:
        """(B, 1), (R,) -> (B, R, each)"""
        raise NotImplementedError

    @staticmethod
    def grid(points: int) -> Tensor:
        """The rates to start from, given so many distinct points. None may grow past the last."""
        raise NotImplementedError

    def terms(self, u: Tensor) -> Tensor:
        return self._terms(u, self.rates)

    def fit_(self, sample: TrainingSample, rates: Tensor | None = None) -> None:
        if rates is None:
            found = zip(self.rates, self.search(sample), strict=False)
            rates = [rates for _, (rates, _) in found][-1]
        self.rates.copy_(rates)
        super().fit_(sample)

    @classmethod
    def search(cls, sample: TrainingSample) -> Iterator[tuple[Tensor, float]]:
        """The best rates for one component, for two, and so on, each with its squared error."""
        middle, half_range = _span(sample.x.double())
        u, root = (sample.x - middle) / half_range, sample.weights.double().sqrt()
        grid = cls.grid(len(u.unique()))
        starts = cls.components(u, grid).flatten(1) * root[:, None]
        sizes, rates = starts.square().sum(dim=0), grid[:0]
        solved = _solve(cls._terms(u, rates), sample)
        while True:
            new = sizes - (solved.basis.T @ starts).square().sum(dim=0)  # what each would add
            gains = (solved.residuals.T @ starts).square().sum(dim=0) / (new + 1e-12 * sizes)
            best = gains.nan_to_num().view(-1, cls.each).sum(dim=1).argmax()
            rates, solved = cls._refine(u, torch.cat([rates, grid[best, None]]), grid[-1], sample)
            yield rates, solved.error

    @classmethod
    def _refine(
        cls, u: Tensor, rates: Tensor, limit: Tensor, sample: TrainingSample
    ) -> tuple[Tensor, Solved]:
        """Damped Gauss-Newton steps, with Kaufman's (1975) Jacobian."""
        solved, damping = _solve(cls._terms(u, rates), sample), 1e-4
        root = sample.weights.double().sqrt()[:, None, None]
        for _ in range(60):
            slopes = (cls.components(u, rates + 1e-6) - cls.components(u, rates - 1e-6)) / 2e-6
            own = solved.coefficients[1 + cls.trend :].unflatten(0, (-1, cls.each))
            moves = torch.einsum("bre,reo->obr", slopes * root, own)
            jacobian = (moves - solved.basis @ (solved.basis.T @ moves)).flatten(0, 1)
            curvature = jacobian.T @ jacobian
            curvature.diagonal().mul_(1 + damping).add_(1e-300)
            step = torch.linalg.solve_ex(curvature, jacobian.T @ solved.residuals.T.flatten())[0]
            moved = (rates + step.nan_to_num()).clamp(-limit, limit)
            trial = _solve(cls._terms(u, moved), sample)
            is_settled = abs(trial.error - solved.error) <= 1e-4 * solved.error / len(u)
            if trial.error < solved.error:
                rates, solved, damping = moved, trial, damping / 10
            else:
                damping = max(damping * 10, 1e-4)
            if is_settled or damping > 1e3:
                break
        return rates, solved

    @classmethod
    def _terms(cls, u: Tensor, rates: Tensor) -> Tensor:
        terms = cls.components(u, rates).flatten(1)
        return torch.cat([u, terms], dim=1) if cls.trend else terms


class Cycles(Separable):
    """A straight line plus sine waves."""

    trend, each = 1, 2
    most_components = 8

    @staticmethod
    def components(u: Tensor, rates: Tensor) -> Tensor:
        # A cosine is a shifted sine: ONNX Runtime has long had only the sine in float64.
        angles = u * rates
        return torch.stack([angles, angles + math.pi / 2], dim=2).sin()

    @staticmethod
    def grid(points: int) -> Tensor:
        turns = min(max(0.45 * points, 1), MOST_TURNS)  # evenly spaced points alias from half
        return math.pi * torch.arange(0.5, turns, 0.25, dtype=torch.float64)


class Exponentials(Separable):
    """A constant plus exponentials, each of which reaches 1 at one end of the data."""

    trend, each = 0, 1
    most_components = 4  # more can mimic any curve, and do so worse than a network

    @staticmethod
    def components(u: Tensor, rates: Tensor) -> Tensor:
        return (u * rates - rates.abs()).clamp(max=30).exp()[:, :, None]

    @staticmethod
    def grid(points: int) -> Tensor:
        top = math.log10(min(max(points / 2, 1), STEEPEST))
        rising = torch.logspace(-1, top, 24, dtype=torch.float64)
        return torch.cat([-rising, rising])


def _span(x: Tensor) -> tuple[Tensor, Tensor]:
    low, high = x.aminmax(dim=0)
    return (low + high) / 2, ((high - low) / 2).where(high > low, 1)


def _solve(terms: Tensor, sample: TrainingSample) -> Solved:
    """Weighted least squares. Directions that the terms hardly span are left out."""
    root = sample.weights.double().sqrt()[:, None]
    design, y = nn.functional.pad(terms, (1, 0), value=1.0) * root, sample.y * root
    left, sizes, right = torch.linalg.svd(design, full_matrices=False)
    rank = int((sizes > 1e-9 * sizes[0]).sum())
    basis = left[:, :rank]
    along = basis.T @ y
    return Solved(basis, right[:rank].T @ (along / sizes[:rank, None]), y - basis @ along)
