"""Activation and gradient statistics of a stack, from steps that are run again with hooks on."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.func import grad, vmap

from nnfit.diagnostics.activations import Seen, watching
from nnfit.diagnostics.readings import read
from nnfit.engines.ensemble import Ensemble
from nnfit.engines.logbook import Weights
from nnfit.engines.stacked.descent import batch_loss
from nnfit.engines.stacked.flat import FlatNetwork
from nnfit.record import Reading

# The watched members' parameters before a step and after it, their rows, and their dropout keys.
Snapshot = tuple[Tensor, Tensor, Tensor, Tensor]


def readings(
    ensemble: Ensemble, flat: FlatNetwork, buffers: Weights, snapshots: dict[int, Snapshot]
) -> dict[int, Sequence[Reading]]:
    """For each step, a reading of each watched member. `torch.func` costs a small network far more
    than its arithmetic does, so the steps are stacked as members are."""
    found: dict[int, Sequence[Reading]] = {}
    for histograms in (False, True):
        if steps := [step for step in snapshots if ensemble.wants_histograms(step) == histograms]:
            before, after, rows, keys = map(torch.cat, zip(*map(snapshots.get, steps), strict=True))
            # The hooks should not meet padding, so it is replaced by the first row, at weight 0.
            rows[..., :-1] = rows[..., :-1].where(rows[..., -1:] > 0, rows[:, :1, :-1])
            own = {name: torch.cat([values] * len(steps)) for name, values in buffers.items()}
            named, loss = flat.named(before), partial(_watched_loss, ensemble, flat)
            gradients, seen = vmap(grad(loss, has_aux=True))(named, own, rows, keys)
            everyone = read(flat.network, seen, gradients, named, flat.named(after), histograms)
            count = len(everyone) // len(steps)
            found |= {step: everyone[n * count : (n + 1) * count] for n, step in enumerate(steps)}
    return found


def _watched_loss(
    ensemble: Ensemble, flat: FlatNetwork, named: Weights, own: Weights, *batch: Tensor
) -> tuple[Tensor, dict[str, Seen]]:
    with watching(flat.network) as seen:
        return batch_loss(ensemble, flat, named | own, *batch), seen
