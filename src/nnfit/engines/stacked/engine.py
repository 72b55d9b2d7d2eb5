"""The LightningModule that trains a stack. One Lightning batch is a block of optimizer steps."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import lightning as L
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from nnfit.engines.logbook import Logbook, Weights
from nnfit.engines.session import THREADS_FROM, Session, new_trainer, threads
from nnfit.engines.stacked import probing, tables
from nnfit.engines.stacked.descent import Descent
from nnfit.engines.stacked.flat import FlatNetwork
from nnfit.engines.stacked.scoring import Scorer
from nnfit.engines.stacked.second_order import SecondOrder
from nnfit.engines.stacked.stacks import step_seconds
from nnfit.record import Reading

BLOCK_SECONDS = 0.5  # about the longest that a signal or a diverged loss goes unnoticed
# Looks wait to be probed together, for about this long and up to this many values.
PROBE_SECONDS, PROBED_AT_ONCE = 2.0, 2**19


def fit_stacked(books: Sequence[Logbook], session: Session) -> None:
    """Train the ensembles of one stack, filling their logbooks."""
    if saved := session.restore():
        for book, state in zip(books, saved["books"], strict=True):
            book.load_state_dict(state)
    module = StackedModule(books, session, saved)
    if not module.running:
        return
    is_light = sum(book.ensemble.step_seconds for book in books) < THREADS_FROM
    with session.holding_signals():
        with (
            session.running(books[0].ensemble.hardware),
            threads(1 if is_light else torch.get_num_threads()),
        ):
            new_trainer(books[0].ensemble.hardware).fit(module)
        session.close(module)


class StackedModule(L.LightningModule):
    stepper: Descent | SecondOrder

    def __init__(
        self,
        books: Sequence[Logbook],
        session: Session,
        saved: dict[str, Any] | None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.books, self.session = books, session
        self.ensembles = [book.ensemble for book in books]
        self.ensemble = self.ensembles[0]  # stands for all in what they share
        self.saved, self.step = saved, saved["step"] if saved else 0
        self.running = [j for j, book in enumerate(books) if not book.is_over(self.step)]
        self.bounds = [0, *accumulate(len(ensemble.members) for ensemble in self.ensembles)]
        self.watched = torch.tensor(self.bounds[1:]) - 1
        self.step_seconds = step_seconds(self.ensembles)
        # By step, the looks that are yet to be probed: each book's training loss, and a snapshot.
        self.losses: dict[int, dict[int, float]] = {}
        self.snapshots: dict[int, probing.Snapshot] = {}

    def configure_optimizers(self) -> None:
        """The stepper holds the parameters and updates them itself."""

    def on_fit_start(self) -> None:
        ensemble, device = self.ensemble, self.trainer.strategy.root_device
        self.flat = FlatNetwork(ensemble.network(ensemble.seed).to(device), ensemble.hardware.bf16)
        self.watched = self.watched.to(device)
        theta, self.own = self._initial_state(device)
        if ensemble.recipe.optimizer.is_marquardt:
            self.stepper = SecondOrder(self.ensembles, self.flat, theta, self.own)
        else:
            self.stepper = Descent(self.ensembles, self.flat, theta, self.own)
        self.session.notes.append(f"The step of {len(theta):,} networks is {self.stepper.method}.")
        folds = [member.fold for each in self.ensembles for member in each.members]
        kept = {each.split.kept: each for each in self.ensembles}
        samples = {fold: each.sample() for fold, each in kept.items()}
        held_out = tables.padded(folds, {f: f.val for f in folds}, ensemble.dtype)
        rows = tables.padded([each.split.kept for each in self.ensembles], samples, ensemble.dtype)
        watched = {name: values[self.watched] for name, values in self.own.items()}
        self.on_held_out = Scorer(ensemble, self.flat, self.own, held_out.to(device))
        self.on_samples = Scorer(ensemble, self.flat, watched, rows.to(device))
        self.session.notes += self.on_samples.notes
        for book, loss in zip(self.books, self._train_losses(theta), strict=True):
            book.initial_loss = loss
        if self.saved:
            for tensor, saved in zip(self.stepper.state, self.saved["state"], strict=True):
                tensor.copy_(saved)
            self.losses = self.saved.get("losses", {})
            self.snapshots = move_data_to_device(self.saved.get("snapshots", {}), device)

    def train_dataloader(self) -> Iterator[int]:
        """Where each block ends. Every logging point ends one."""
        step, longest = self.step, max(int(BLOCK_SECONDS / self.step_seconds), 1)
        while step < self.ensemble.steps and self.running:
            step = min(step + longest, self.ensemble.next_point(step))
            yield step

    @torch.no_grad()
    def training_step(self, stop: int, batch_idx: int) -> None:
        self.stepper.advance(self.step, stop - 1)
        before = self.stepper.theta[self.watched]
        self.stepper.advance(stop - 1, stop)
        due = self.running
        if stop != self.ensemble.next_point(self.step):
            sound = self.stepper.theta.sum(dim=1).isfinite().tolist()
            due = [j for j in due if not all(sound[self.bounds[j] : self.bounds[j + 1]])]
        if due:
            self._look(stop, due, before)
        self.step = stop
        self.running = [j for j in self.running if not self.books[j].is_over(stop)]
        if self.losses and (not self.running or self._has_waited_enough()):
            self._probe()
        self.session.tick(self, stop / self.ensemble.steps)
        self.trainer.should_stop = self.session.interrupted or not self.running

    def progress_state(self) -> dict[str, Any]:
        books = [book.state_dict() for book in self.books]
        waiting = {"losses": self.losses, "snapshots": self.snapshots}
        return {"step": self.step, "state": self.stepper.state, "books": books, **waiting}

    def _initial_state(self, device: torch.device) -> tuple[Tensor, Weights]:
        """Every member's parameters, (K, P), and its own buffers, each (K, ...)."""
        is_fitted = hasattr(self.flat.network, "fit_")  # and so differs from fold to fold
        drawn: dict[Hashable, tuple[Tensor, Weights]] = {}
        members = []
        for ensemble in self.ensembles:
            for fold, seed in ensemble.members:
                if (
                    key := (ensemble.recipe.architecture.init, seed, is_fitted and fold)
                ) not in drawn:
                    network = ensemble.network(seed, fold)
                    vector = parameters_to_vector(network.parameters()).detach()
                    drawn[key] = vector, network.state_dict()
                members.append(drawn[key])
        vectors, states = zip(*members, strict=True)
        names = [name for name in states[0] if name not in self.flat.shapes]
        buffers = {name: torch.stack([each[name] for each in states]).to(device) for name in names}
        return torch.stack(vectors).to(device), buffers

    def _look(self, step: int, due: list[int], before: Tensor) -> None:
        """Write this step's losses into the logbooks of the ensembles that are `due`."""
        result = self.stepper.result
        outputs, losses = self.on_held_out(result)
        totals, train_losses = losses.tolist(), self._train_losses(result)
        for j in due:
            book, first = self.books[j], self.bounds[j]
            if scored := len(book.ensemble.split.folds) * book.ensemble.recipe.replicas:
                total = sum(totals[first : first + scored]) / book.ensemble.mean_weight
                book.add_held_out(step, total, scored)
            if not math.isfinite(train_losses[j]):
                book.diverge(step)
            if book.may_choose(step):
                for k in range(first, self.bounds[j + 1]):
                    book.keep(step, k - first, outputs[k], partial(self._weights, result, k))
        self.losses[step] = {j: train_losses[j] for j in due}
        if self.ensemble.record:
            after = self.stepper.theta[self.watched]
            self.snapshots[step] = before, after, *self.stepper.batch(step - 1, self.watched)

    def _weights(self, theta: Tensor, member: int) -> Weights:
        named = self.flat.named(theta[member]) | {name: v[member] for name, v in self.own.items()}
        return {name: view.to("cpu", copy=True) for name, view in named.items()}

    def _train_losses(self, theta: Tensor) -> list[float]:
        _, losses = self.on_samples(theta[self.watched])
        return (losses / self.on_samples.weights.sum(dim=1)).tolist()

    def _has_waited_enough(self) -> bool:
        """By an estimate, not the clock, so that a resumed run probes the same looks together."""
        parameters, units, _ = self.ensemble.size
        values = (
            len(self.losses) * len(self.books) * (parameters + self.ensemble.batch_size * units)
        )
        waited = (self.step - min(self.losses)) * self.step_seconds
        return values >= PROBED_AT_ONCE or waited >= PROBE_SECONDS

    def _probe(self) -> None:
        """Complete the waiting looks with their statistics."""
        readings = probing.readings(
            self.ensemble, self.flat, self.on_samples.buffers, self.snapshots
        )
        for step, losses in self.losses.items():
            for j, loss in losses.items():
                self.books[j].add_reading(
                    step, loss, readings[step][j] if readings else Reading({})
                )
        self.losses, self.snapshots = {}, {}
