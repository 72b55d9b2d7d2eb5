"""Scoring a stack's members on fixed rows, as every look at the training does."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import vmap
from torch.nn.functional import pad

from nnfit.engines.ensemble import Ensemble
from nnfit.engines.logbook import Weights
from nnfit.engines.stacked import native, tables
from nnfit.engines.stacked.flat import FlatNetwork
from nnfit.engines.stacked.graphs import Arguments

SCORED_AT_ONCE = 2**20  # activations. More would be fresh memory from the system at every look
PIECE = 64  # rows that compiled code takes at a time


class Scorer:
    """For members with these `buffers`, each (K, ...), and `rows`, (K, N, columns)."""

    def __init__(
        self, ensemble: Ensemble, flat: FlatNetwork, buffers: Weights, rows: Tensor
    ) -> None:
        self.ensemble, self.flat, self.buffers = ensemble, flat, buffers
        self.x, self.y, self.weights = tables.columns(rows, len(ensemble.spec.targets))
        self.notes: list[str] = []
        self._outputs: Callable[[Tensor], Tensor] = self._plain
        if ensemble.compiles and self.weights.numel():
            try:
                self._outputs = self._compiled()
            except Exception as error:
                self.notes.append(f"Scoring could not be compiled: {error}")

    def __call__(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's outputs on its rows, and its loss summed over them."""
        if not self.weights.numel():
            return self.y, self.weights.sum(dim=1)
        outputs = self._outputs(theta)
        losses = self.ensemble.objective(outputs, self.y) * self.weights
        return outputs, losses.where(self.weights > 0, 0).sum(dim=1)

    def _plain(self, theta: Tensor) -> Tensor:
        named = self.flat.named(theta) | self.buffers
        at_once = max(SCORED_AT_ONCE // (len(theta) * self.ensemble.size.units), 1)
        return torch.cat([vmap(self.flat)(named, x) for x in self.x.split(at_once, dim=1)], dim=1)

    def _compiled(self) -> Callable[[Tensor], Tensor]:
        """The forward pass as a kernel, each of whose steps takes a piece of the rows."""
        ensemble, (members, count, _) = self.ensemble, self.x.shape
        piece = min(ensemble.batch_size * ensemble.steps_per_epoch, PIECE)
        x = pad(self.x, (0, 0, 0, -count % piece)).contiguous()
        outputs = x.new_empty(*x.shape[:2], ensemble.spec.out_features)
        pieces = [each.unflatten(1, (-1, piece)).transpose(0, 1) for each in (x, outputs)]
        own = [x.new_zeros(members, ensemble.size.parameters), *self.buffers.values()]
        arguments = Arguments([], own, [], pieces[:1], pieces[1:])

        def forward(theta: Tensor, *others: Tensor) -> list[Tensor]:
            *buffers, x, _ = others
            named = self.flat.named(theta) | dict(zip(self.buffers, buffers, strict=True))
            return [self.flat(named, x)]

        kernel = native.compiled(forward, arguments, ensemble)

        def run(theta: Tensor) -> Tensor:
            own[0] = theta.contiguous()
            kernel(arguments)
            return outputs[:, :count]

        return run
