"""Gradient descent on a stack: one definition of a step, either compiled or traced and replayed."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.autograd import grad
from torch.func import vmap
from torch.nn.functional import embedding

from nnfit.data.batches import mix
from nnfit.engines.ensemble import Ensemble
from nnfit.engines.stacked import native, tables
from nnfit.engines.stacked.flat import FlatNetwork
from nnfit.engines.stacked.graphs import Arguments
from nnfit.engines.stacked.replay import Tiles
from nnfit.optim.rules import RULES, Settings, clipped
from nnfit.optim.schedules import lr_factors

TILE = 2**17  # activations of a tile of members that is replayed, which should stay in the L2 cache
AHEAD = 2**21  # rows and factors of coming steps that are drawn up at a time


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
    ) -> None:
        self.ensemble = ensemble = ensembles[0]
        self.flat, self.rule = flat, RULES[ensemble.recipe.optimizer.name]
        self.buffers, self.device = buffers, theta.device
        everyone = [(each.recipe, member) for each in ensembles for member in each.members]
        recipes, members = zip(*everyone, strict=True)

        optimizers = [recipe.optimizer for recipe in recipes]
        settings = [(o.lr, o.weight_decay, o.momentum, o.beta2) for o in optimizers]
        self.settings, self.setting_of = torch.tensor(settings, dtype=torch.float64).unique(
            dim=0, return_inverse=True
        )
        limits = [[recipe.gradient_clip_val or math.inf] for recipe in recipes]
        self.limits = theta.new_tensor(limits)
        self.seeds = torch.tensor([mix(member.seed, 0) for member in members])
        self.shuffled = tables.Shuffled(ensemble, members) if ensemble.steps_per_epoch > 1 else None
        if self.shuffled:
            self.rows = self.shuffled.table.to(self.device)
        else:
            self.rows = tables.training_rows(members, ensemble.dtype).to(self.device)
        slots = self.rule.slots + bool(ensemble.recipe.averaging)  # the average of theta is last
        self.state = [theta.clone(), *(torch.zeros_like(theta) for _ in range(slots))]
        self._drawn = range(1), self._arguments(range(1))
        self.method, self._run = self._prepare()

    @property
    def theta(self) -> Tensor:
        return self.state[0]

    @property
    def result(self) -> Tensor:
        """The weights to score and keep: `theta`, or its moving average."""
        return self.state[-1 if self.ensemble.recipe.averaging else 0]

    def advance(self, start: int, stop: int) -> None:
        """Take steps `start` to `stop`."""
        while start < stop:
            steps, arguments = self._drawn_from(start)
            self._run(arguments.part(steps=slice(start - steps.start, stop - steps.start)))
            start = steps.stop

    def batch(self, step: int, members: Tensor) -> tuple[Tensor, Tensor]:
        """The rows and dropout keys that these members meet at `step`."""
        steps, arguments = self._drawn_from(step)
        _, *extras = (each[step - steps.start] for each in arguments.changing)
        rows = self.rows[extras[0][members] if self.shuffled else members]
        return rows, extras[-1][members] if self.flat.keys else members

    def _step(self, lift: Callable, *tensors: Tensor) -> list[Tensor]:
        """Updates the state in place, and returns it. `lift` makes one member's loss into that of
        however many the tensors are for."""
        state, (limits, *own), shared, (factors, *extras), _ = self._drawn[1].like(tensors)
        rows = embedding(extras.pop(0), shared[0]) if self.shuffled else own.pop()
        theta, *slots = state
        named = {
            name: view.detach().requires_grad_() for name, view in self.flat.named(theta).items()
        }
        buffers = dict(zip(self.buffers, own, strict=True))
        with torch.enable_grad():
            losses = lift(partial(batch_loss, self.ensemble, self.flat))(
                named | buffers, rows, *extras
            )
            # Averaging over members would divide each one's gradient by K.
            parts = grad(losses.sum(), list(named.values()))
        gradient = torch.cat([part.flatten(theta.ndim - 1) for part in parts], dim=-1)
        if self.ensemble.recipe.gradient_clip_val:
            gradient = clipped(gradient, limits)
        coefficients = list(factors.split(1, dim=-1))
        averaging = (slots.pop(), coefficients.pop()) if self.ensemble.recipe.averaging else None
        self.rule.update_(theta, gradient, *slots, *coefficients)
        if averaging:
            average, rate = averaging
            average.lerp_(theta, rate)
        return list(state)

    def _drawn_from(self, step: int) -> tuple[range, Arguments]:
        """Some steps that include this one, and their arguments."""
        if step not in self._drawn[0]:
            each = 8 + self.ensemble.batch_size * bool(self.shuffled)
            stop = step + max(AHEAD // (len(self.limits) * each), 1)
            steps = range(step, min(stop, self.ensemble.steps))
            self._drawn = steps, self._arguments(steps)
        return self._drawn

    def _arguments(self, steps: range) -> Arguments:
        own, changing = [self.limits, *self.buffers.values()], [self._factors(steps)]
        if self.shuffled:
            changing.append(self.shuffled.batches(steps.start, steps.stop))
        if self.flat.keys:
            changing.append(self._keys(steps))
        own, shared = (own, [self.rows]) if self.shuffled else ([*own, self.rows], [])
        return Arguments(self.state, own, shared, [each.to(self.device) for each in changing])

    def _factors(self, steps: range) -> Tensor:
        """The optimizer's coefficients: (steps, K, factors)."""
        ensemble, counts = self.ensemble, np.array(steps)
        factor = torch.from_numpy(lr_factors(ensemble.recipe.schedule, counts, ensemble.steps))
        lr, *others = self.settings.T
        settings = Settings(torch.from_numpy(counts + 1.0)[:, None], lr * factor[:, None], *others)
        factors = list(self.rule.coefficients(settings))
        if ensemble.recipe.averaging:
            rates = [[ensemble.averaging_rate(step + 1)] for step in steps]
            factors.append(torch.tensor(rates, dtype=torch.float64))
        distinct = torch.stack([each.T for each in torch.broadcast_tensors(*factors)], dim=-1)
        distinct = distinct.to(self.device, ensemble.dtype)
        return distinct.index_select(0, self.setting_of.to(self.device)).transpose(0, 1)

    def _keys(self, steps: range) -> Tensor:
        """(steps, K) odd 32-bit numbers that depend on each member's seed and the step alone."""
        by_step = torch.tensor([mix(step, 1) for step in steps])
        return ((by_step[:, None] | 1) * (self.seeds | 1) >> 16).int() | 1

    def _prepare(self) -> tuple[str, Callable[[Arguments], None]]:
        """How the steps will be taken, in words, and the function that takes them."""
        arguments, ensemble, failure = self._drawn[1], self.ensemble, ""
        if ensemble.compiles:
            try:
                step = partial(self._step, lambda loss: loss)
                return "compiled", native.compiled(step, arguments, ensemble)
            except Exception as error:
                failure = f", and could not be compiled: {error}"
        most = TILE * torch.get_num_threads() // (ensemble.batch_size * ensemble.size.units)
        most = max(most, torch.get_num_threads()) if self.device.type == "cpu" else len(self.limits)
        tiles = Tiles(partial(self._step, vmap), arguments, most)
        return tiles.method + failure, tiles
