"""Gradient descent on a stack: one traced step, replayed on tiles of members that fit the cache."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.autograd import grad
from torch.func import vmap
from torch.fx import GraphModule
from torch.nn.functional import embedding

from nnfit.data.batches import mix
from nnfit.engines.ensemble import Ensemble
from nnfit.engines.stacked import tables
from nnfit.engines.stacked.compiler import Step, compiled
from nnfit.engines.stacked.flat import FlatNetwork
from nnfit.engines.stacked.graphs import laid_out, trace, with_quick_tanh
from nnfit.engines.stacked.replay import Replay
from nnfit.optim.rules import RULES, Settings, clipped
from nnfit.optim.schedules import lr_factors

# Members that a tile's size is a multiple of, when they go last in memory. Kernels then have no
# leftover elements, which they would round differently.
LANES = 32
NARROW = 64  # elements of the largest weight, up to which members go last in memory
TILE = 2**17  # activations of a tile, which should stay in the L2 cache


def batch_loss(
    ensemble: Ensemble,
    flat: FlatNetwork,
    named: dict[str, Tensor],
    rows: Tensor,
    key: Tensor | None = None,
) -> Tensor:
    """One member's loss on (B, columns) rows."""
    x, y, weights = tables.columns(rows, len(ensemble.spec.targets))
    loss = (ensemble.objective(flat(named, x, key), y) * weights).sum() / weights.sum()
    return flat.penalized(loss, named)


class Descent:
    def __init__(
        self,
        ensembles: Sequence[Ensemble],
        flat: FlatNetwork,
        theta: Tensor,
        buffers: dict[str, Tensor],
        compile: bool,
    ) -> None:
        self.ensemble = ensemble = ensembles[0]
        self.flat, self.rule = flat, RULES[ensemble.recipe.optimizer.name]
        self.count, self.device = len(theta), theta.device
        self.members_last = theta.is_cpu and ensemble.size.largest <= NARROW
        self.tile = self._tile_size()
        # The last tile is filled up with copies of the last member, so that one graph serves all.
        order = torch.arange(math.ceil(self.count / self.tile) * self.tile).clamp(
            max=self.count - 1
        )
        everyone = [(each.recipe, member) for each in ensembles for member in each.members]
        recipes, members = zip(*(everyone[index] for index in order.tolist()), strict=True)

        optimizers = [recipe.optimizer for recipe in recipes]
        self.settings = torch.tensor(
            [(o.lr, o.weight_decay, o.momentum, o.beta2) for o in optimizers], dtype=torch.float64
        ).T
        limits = [recipe.gradient_clip_val or math.inf for recipe in recipes]
        self.limits = self._tiles(torch.tensor(limits, dtype=ensemble.dtype))
        self.seeds = torch.tensor([mix(member.seed, 0) for member in members])
        self.shuffled = tables.Shuffled(ensemble, members) if ensemble.steps_per_epoch > 1 else None
        if self.shuffled:
            self.tables = [self.shuffled.table.to(self.device)] * len(self.limits)
        else:
            self.tables = self._tiles(tables.training_rows(members, ensemble.dtype))
        self.buffers = {name: self._tiles(values[order]) for name, values in buffers.items()}
        self.slots = self.rule.slots + bool(
            ensemble.recipe.averaging
        )  # the average of theta is last
        self.states = [
            [tile, *(torch.zeros_like(tile) for _ in range(self.slots))]
            for tile in self._tiles(theta[order])
        ]
        self.runs = self._prepare(compile)

    @property
    def theta(self) -> Tensor:
        """A copy: (K, P)."""
        return torch.cat([state[0] for state in self.states])[: self.count].contiguous()

    @property
    def result(self) -> Tensor:
        """A copy of the weights to score and keep: `theta`, or its moving average."""
        slot = -1 if self.ensemble.recipe.averaging else 0
        return torch.cat([state[slot] for state in self.states])[: self.count].contiguous()

    @property
    def state(self) -> list[Tensor]:
        """Copies of theta and the optimizer's averages, each (K, P) however they are tiled."""
        return [torch.cat(tiles)[: self.count] for tiles in zip(*self.states, strict=True)]

    def load(self, state: list[Tensor]) -> None:
        for tiles, values in zip(zip(*self.states, strict=True), state, strict=True):
            for tile, saved in zip(tiles, values.split(self.tile), strict=True):
                tile[: len(saved)] = saved

    def advance(self, start: int, stop: int) -> None:
        """Take steps `start` to `stop`. Each tile takes them all before the next begins."""
        if start < stop:
            for run, (fixed, changing) in zip(self.runs, self._arguments(start, stop), strict=True):
                for arguments in zip(*changing, strict=True):
                    run([*fixed, *arguments])

    def batch(self, step: int, members: Tensor) -> tuple[Tensor, Tensor]:
        """The rows and dropout keys that these members meet at `step`."""
        keys = self._keys(step, step + 1)[0, members].to(self.device)
        if self.shuffled:
            return self.tables[0][self.shuffled.batches(step, step + 1)[0, members]], keys
        return torch.cat(self.tables)[members].contiguous(), keys

    def _step(self, *arguments: Tensor) -> tuple[Tensor]:
        """Updates a tile's state in place. The arguments are those of `_arguments`."""
        given = iter(arguments)
        theta, *slots, limits, rows = islice(given, self.slots + 3)
        buffers = {name: next(given) for name in self.buffers}
        factors, *extras = given
        if self.shuffled:
            rows = embedding(extras.pop(0), rows)

        named = {
            name: view.detach().requires_grad_() for name, view in self.flat.named(theta).items()
        }
        with torch.enable_grad():
            # Averaging over members would divide each one's gradient by K.
            loss = vmap(partial(batch_loss, self.ensemble, self.flat))(
                named | buffers, rows, *extras
            ).sum()
        gradient = torch.cat([part.flatten(1) for part in grad(loss, list(named.values()))], dim=1)
        if self.ensemble.recipe.gradient_clip_val:
            gradient = clipped(gradient, limits[:, None])
        coefficients = list(factors.split(1, dim=1))
        averaging = (slots.pop(), coefficients.pop()) if self.ensemble.recipe.averaging else None
        self.rule.update_(theta, gradient, *slots, *coefficients)
        if averaging:
            average, rate = averaging
            average.lerp_(theta, rate)
        return (limits.clone(),)  # a compiled graph has to return something

    def _arguments(self, start: int, stop: int) -> list[tuple[list[Tensor], list[Tensor]]]:
        """For each tile: the tensors that every step takes, and those with an entry per step."""
        steps = np.arange(start, stop)
        factor = torch.from_numpy(
            lr_factors(self.ensemble.recipe.schedule, steps, self.ensemble.steps)
        )
        lr, *others = self.settings
        settings = Settings(torch.from_numpy(steps + 1.0)[:, None], lr * factor[:, None], *others)
        factors = [value.to(self.ensemble.dtype) for value in self.rule.coefficients(settings)]
        if self.ensemble.recipe.averaging:
            rates = [[self.ensemble.averaging_rate(step + 1)] for step in range(start, stop)]
            factors.append(torch.tensor(rates, dtype=self.ensemble.dtype))
        changing = [torch.stack(torch.broadcast_tensors(*factors), dim=1).mT]  # (steps, K, factors)
        if self.shuffled:
            changing.append(self.shuffled.batches(start, stop))
        if self.flat.keys:
            changing.append(self._keys(start, stop))
        by_tile = zip(*(self._tiles(values, axis=1) for values in changing), strict=True)
        fixed = zip(self.limits, self.tables, *self.buffers.values(), strict=True)
        return [
            ([*state, *constants], list(per_step))
            for state, constants, per_step in zip(self.states, fixed, by_tile, strict=True)
        ]

    def _keys(self, start: int, stop: int) -> Tensor:
        """(steps, K) odd 32-bit numbers that depend on each member's seed and the step alone."""
        by_step = torch.tensor([mix(step, 1) for step in range(start, stop)])
        return ((by_step[:, None] | 1) * (self.seeds | 1) >> 16).int() | 1

    def _prepare(self, compile: bool) -> list[Step]:
        """A function for each tile."""
        tiles = [(fixed, [v[0] for v in changing]) for fixed, changing in self._arguments(0, 1)]
        example = [*tiles[0][0], *tiles[0][1]]
        graph = trace(self._step, example, self.members_last)
        self.method = "traced"
        if compile:
            try:
                native, self.method = compiled(graph, example, self.members_last), "compiled"
                return [native] * len(tiles)
            except (ImportError, OSError, RuntimeError) as error:
                self.method = f"traced, and could not be compiled: {error}"
        graph = with_quick_tanh(graph)
        return [self._replayed(graph, fixed, inboxes) for fixed, inboxes in tiles]

    def _replayed(self, graph: GraphModule, fixed: list[Tensor], inboxes: list[Tensor]) -> Step:
        changing = [*fixed[: self.slots + 1], *inboxes]
        bound = Replay(graph, [*fixed, *inboxes], changing, self.members_last)
        replay: Callable[[], None] = bound
        if self.device.type == "cuda":
            try:
                replay, self.method = bound.captured(changing), "captured in a CUDA graph"
            except RuntimeError as error:
                self.method = f"traced, and could not be captured in a CUDA graph: {error}"

        def run(arguments: list[Tensor]) -> None:
            for inbox, values in zip(inboxes, arguments[len(fixed) :], strict=True):
                inbox.copy_(values)
            replay()

        return run

    def _tile_size(self) -> int:
        if self.device.type != "cpu":
            return self.count
        multiple = LANES if self.members_last else 1
        most = (
            TILE * torch.get_num_threads() // (self.ensemble.batch_size * self.ensemble.size.units)
        )
        tiles = math.ceil(self.count / max(most, multiple, torch.get_num_threads()))
        return math.ceil(self.count / tiles / multiple) * multiple

    def _tiles(self, values: Tensor, axis: int = 0) -> list[Tensor]:
        pieces = values.to(self.device).split(self.tile, dim=axis)
        return [laid_out(piece, self.members_last, axis) for piece in pieces]
