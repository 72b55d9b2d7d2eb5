"""What an engine has seen of one ensemble so far, which decides when it stops and what is kept."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec
import torch
from torch import Tensor

from nnfit.data.folds import Fold, Split
from nnfit.engines.ensemble import Ensemble
from nnfit.evaluation.blending import Jury, select
from nnfit.objectives.scores import decode
from nnfit.record import History, Reading

Weights = dict[str, Tensor]

SMALL = 2**18  # parameters, up to which a copy of each fold's network costs little
JUDGED_FROM = 0.2  # of its steps, after which an ensemble may be found to have lost
LOST = 1.5  # times its rival's loss


@dataclass(eq=False)
class Logbook:
    """Members may report together or one after another; the last one is the one that is watched."""

    ensemble: Ensemble
    on_reading: Callable[[Logbook], None] | None = None
    initial_loss: float = math.nan
    diverged_at: int | None = None
    stopped_at: int | None = None  # the step at which its patience ran out, or it had lost
    best: int | None = None  # the step with the lowest held-out loss, if the ensemble stops early
    readings: dict[int, Reading] = field(default_factory=dict)
    # By step: the summed held-out loss, and the number of members that have added to it.
    totals: dict[int, tuple[float, int]] = field(default_factory=dict)
    # By step, then by member, for the steps that could still be chosen.
    outputs: dict[int, dict[int, Tensor]] = field(default_factory=dict)
    weights: dict[int, dict[int, Weights]] = field(default_factory=dict)

    def add_held_out(self, step: int, loss: float, members: int) -> None:
        """`loss` is summed over the held-out rows of that many members, with weights that average
        1 over all held-out rows."""
        total, count = self.totals.get(step, (0.0, 0))
        self.totals[step] = total + loss, count + members
        if not math.isfinite(loss):
            self.diverge(step)
        elif self.ensemble.recipe.patience and (now := self.val_loss(step)) is not None:
            if self.best is None or now < (self.val_loss(self.best) or 0.0):
                self.best = step
            elif step - self.best >= self.ensemble.recipe.patience * self.ensemble.steps_per_epoch:
                self.stopped_at = step
            if self._has_lost(step, now):
                self.stopped_at = step
            for earlier in [s for s in self.weights if s <= step and s != self.best]:
                del self.weights[earlier]

    def add_reading(self, step: int, train_loss: float, reading: Reading) -> None:
        losses = {"loss/train": train_loss}
        if (val_loss := self.val_loss(step)) is not None:
            losses["loss/val"] = val_loss
        self.readings[step] = Reading(losses | reading.scalars, reading.histograms)
        if not math.isfinite(train_loss):
            self.diverge(step)
        if self.on_reading:
            self.on_reading(self)

    def may_choose(self, step: int) -> bool:
        return step == self.ensemble.steps or bool(self.ensemble.recipe.patience)

    def keep(self, step: int, member: int, outputs: Tensor, weights: Callable[[], Weights]) -> None:
        """Call when `may_choose`, after `add_held_out`, with the outputs on held-out rows."""
        fold = self.ensemble.members[member].fold
        if len(fold.val):
            self.outputs.setdefault(step, {})[member] = outputs[: len(fold.val)].to(
                "cpu", copy=True
            )
        outdone = self.best not in (None, step) and self.val_loss(step) is not None
        if self.keeps_weights_of(fold) and not outdone:
            self.weights.setdefault(step, {})[member] = weights()

    def keeps_weights_of(self, fold: Fold) -> bool:
        """A held-out fold's may join the model, or show on its rows how much each input matters."""
        ensemble = self.ensemble
        is_small = ensemble.spec.inputs.is_light and ensemble.size.parameters <= SMALL
        explains = ensemble.record and is_small and not fold.dataset.encoder.lone_input
        return fold is ensemble.split.kept or ensemble.recipe.keeps_folds or explains

    def diverge(self, step: int) -> None:
        self.diverged_at = min(step, self.diverged_at or step)

    def val_loss(self, step: int) -> float | None:
        """The mean over all held-out rows, once every member has reported."""
        replicas, split = self.ensemble.recipe.replicas, self.ensemble.split
        total, count = self.totals.get(step, (0.0, 0))
        if not count or count < replicas * len(split.folds):
            return None
        return total / replicas / len(split.held_out)

    def is_over(self, step: int) -> bool:
        return step >= min(filter(None, (self.diverged_at, self.stopped_at, self.ensemble.steps)))

    def history(self) -> History:
        return History.of(self.readings, self.ensemble.steps_per_epoch, self.initial_loss)

    def kept_weights(self) -> list[Weights]:
        return self.weights_of(self.ensemble.split.kept)

    def fold_weights(self) -> list[Weights]:
        """The first replica of each fold, or none if they were not kept."""
        return [
            weights for fold in self.ensemble.split.folds for weights in self.weights_of(fold)[:1]
        ]

    def weights_of(self, fold: Fold) -> list[Weights]:
        """Of each of the fold's replicas, at the step that was chosen."""
        chosen, members = self.weights[self.best or self.ensemble.steps], self.ensemble.members
        return [weights for member, weights in chosen.items() if members[member].fold is fold]

    def held_out_predictions(self) -> Tensor:
        """(N, out_features), in the order of `split.held_out`, unflattered by early stopping."""
        split = self.ensemble.split
        steps = [step for step in self.outputs if self.val_loss(step) is not None]
        predictions = [self._predictions(step) for step in steps]
        if len(steps) == 1:
            return predictions[0]
        return select(predictions.__getitem__, len(steps), Jury.of(split))[1]

    def state_dict(self) -> dict[str, Any]:
        state = {
            key: value for key, value in vars(self).items() if key not in ("ensemble", "on_reading")
        }
        return state | {"readings": msgspec.msgpack.encode(self.readings)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.readings = msgspec.msgpack.decode(state["readings"], type=dict[int, Reading])

    def _has_lost(self, step: int, now: float) -> bool:
        """Whether it would end far behind its rival, even if its loss went on falling by the same
        power of the step as over the later half of its training."""
        ensemble = self.ensemble
        if (
            not JUDGED_FROM * ensemble.steps <= step < ensemble.steps
            or now <= LOST * ensemble.rival_loss
        ):
            return False
        earlier = max((s for s in self.totals if s <= step / 2), default=None)
        if earlier is None or not (then := self.val_loss(earlier)):
            return False
        doublings = math.log(ensemble.steps / step) / math.log(step / earlier)
        return now * min(now / then, 1) ** doublings > LOST * ensemble.rival_loss

    def _predictions(self, step: int) -> Tensor:
        replicas, outputs = self.ensemble.recipe.replicas, self.outputs[step]
        split = self.ensemble.split
        members = range(replicas * len(split.folds))
        stacked = torch.stack(
            [torch.cat([outputs[k] for k in members[n::replicas]]) for n in range(replicas)]
        )
        return decode(stacked, *_scaling_by_row(split), self.ensemble.spec).mean(dim=0)


@lru_cache(maxsize=1)
def _scaling_by_row(split: Split) -> tuple[Tensor, Tensor]:
    """The targets' centre and scale, in the fold that holds out each row: (N, targets) each."""
    folds = torch.cat([torch.full_like(fold.val, n) for n, fold in enumerate(split.folds)])
    centers, scales = (
        torch.stack(each)[folds]
        for each in zip(*(fold.target_scaling for fold in split.folds), strict=True)
    )
    return centers, scales
