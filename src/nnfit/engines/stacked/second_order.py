"""Levenberg-Marquardt on a stack: the energies and Jacobians that it asks for."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.func import jacrev, vjp, vmap
from torch.nn.functional import one_hot, pad

from nnfit.engines.ensemble import Ensemble
from nnfit.engines.stacked import tables
from nnfit.engines.stacked.flat import FlatNetwork
from nnfit.engines.stacked.graphs import trace_stack
from nnfit.optim.marquardt import LevenbergMarquardt

Named = dict[str, Tensor]

JACOBIAN = 2**17  # elements of one member's Jacobian that are held at a time


class SecondOrder:
    method = "traced"

    def __init__(
        self,
        ensembles: Sequence[Ensemble],
        flat: FlatNetwork,
        theta: Tensor,
        buffers: dict[str, Tensor],
    ) -> None:
        self.ensemble = ensemble = ensembles[0]
        self.flat = flat
        members = [member for each in ensembles for member in each.members]
        self.rows = tables.training_rows(members, ensemble.dtype).to(theta.device)
        count = self.rows.shape[1]
        pieces = math.ceil(
            count / max(JACOBIAN // (theta.shape[1] * ensemble.spec.out_features), 64)
        )
        self.pieces = pad(self.rows, (0, 0, 0, -count % pieces)).tensor_split(pieces, dim=1)
        self.pieces = tuple(piece.contiguous() for piece in self.pieces)
        self.noise_is_known = any(target.classes for target in ensemble.spec.targets)
        self._energies = _traced(self._energy, buffers, [theta, self.rows])
        if not self.noise_is_known:
            self._bends = _traced(self._bend, buffers, [theta, theta, self.rows])
        by_row = vmap(self._linearized, in_dims=(None, None, 0))
        self._jacobians = _traced(by_row, buffers, [theta, self.pieces[0]])

        rows = self.rows[..., -1].sum(dim=1)
        decays = [each.recipe.optimizer.weight_decay for each in ensembles for _ in each.members]
        self.groups = _groups(flat).to(theta)
        self.observations = rows * len(ensemble.spec.targets)
        # A typed decay pulls as hard as it would against a mean loss.
        self.optimizer = LevenbergMarquardt(theta, self, rows.new_tensor(decays) * rows / 2)

    @property
    def theta(self) -> Tensor:
        return self.optimizer.theta

    result = theta

    @property
    def state(self) -> list[Tensor]:
        return self.optimizer.state

    def advance(self, start: int, stop: int) -> None:
        for step in range(start, stop):
            self.optimizer.step(step)

    def batch(self, step: int, members: Tensor) -> tuple[Tensor, Tensor]:
        return self.rows[members], members

    def energy(self, theta: Tensor) -> Tensor:
        return self._energies(theta, self.rows)

    def bend(self, theta: Tensor, move: Tensor) -> Tensor:
        if self.noise_is_known:  # the correction is derived for squared errors
            return torch.zeros_like(theta)
        return self._bends(theta, move, self.rows)

    def expand(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """J'J and J'r, as one product of [J r] with itself, a piece of the rows at a time."""
        size = theta.shape[1] + 1
        products = theta.new_zeros(len(theta), size, size)
        for piece in self.pieces:
            both = self._jacobians(theta, piece).flatten(1, 2)  # (K, rows * outputs, P + 1)
            products.baddbmm_(both.mT, both)
        return products[:, :-1, :-1], products[:, :-1, -1]

    def _energy(self, buffers: Named, theta: Tensor, rows: Tensor) -> Tensor:
        x, y, weights = tables.columns(rows, len(self.ensemble.spec.targets))
        outputs = self.flat(self.flat.named(theta) | buffers, x)
        return (self.ensemble.objective.energy(outputs, y) * weights).sum()

    def _bend(self, buffers: Named, theta: Tensor, move: Tensor, rows: Tensor) -> Tensor:
        """By a central difference, a tenth of `move` to either side."""
        x, _, weights = tables.columns(rows, len(self.ensemble.spec.targets))

        def outputs(theta: Tensor) -> Tensor:
            return self.flat(self.flat.named(theta) | buffers, x) * weights[:, None].sqrt()

        here, pull_back = vjp(outputs, theta)[:2]
        return pull_back(
            (outputs(theta + move / 10) + outputs(theta - move / 10) - 2 * here) * 100
        )[0]

    def _linearized(self, buffers: Named, theta: Tensor, row: Tensor) -> Tensor:
        """One row's Jacobian with its residuals as a last column: (outputs, P + 1)."""
        x, y, weight = tables.columns(row, len(self.ensemble.spec.targets))

        def residuals(named: Named) -> tuple[Tensor, Tensor]:
            outputs = self.flat(named | buffers, x[None])[0]
            values = self.ensemble.objective.residuals(outputs, y) * weight.sqrt()
            return values, values

        jacobian, values = jacrev(residuals, has_aux=True)(self.flat.named(theta))
        return torch.cat([*(part.flatten(1) for part in jacobian.values()), values[:, None]], dim=1)


def _traced(function: Callable, buffers: Named, example: list[Tensor]) -> Callable[..., Tensor]:
    """One member's `function(buffers, *example)`, for all members and with their buffers bound."""

    def stacked(*tensors: Tensor) -> Tensor:
        return vmap(function)(dict(zip(buffers, tensors, strict=False)), *tensors[len(buffers) :])

    graph = trace_stack(stacked, [*buffers.values(), *example])
    return partial(graph.forward, *buffers.values())


def _groups(flat: FlatNetwork) -> Tensor:
    """Which parameters share a weight decay: (P, groups), one-hot.

    The weights out of each input form a group, so that the evidence can switch off an input that
    does not matter. Every other tensor is one too. With one input there is nothing to tell apart.
    """
    first, *others = flat.shapes.values()
    labels = [torch.arange(first[-1]).repeat(first.numel() // first[-1])]
    labels += [torch.full([shape.numel()], n) for n, shape in enumerate(others, start=first[-1])]
    return one_hot(torch.cat(labels) * (first[-1] > 1))
