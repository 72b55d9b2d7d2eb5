"""The LightningModule that trains a stack. One Lightning batch is a block of optimizer steps."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import lightning as L
import torch
from torch import Tensor
from torch.func import grad, vmap
from torch.nn.utils import parameters_to_vector

from nnfit.diagnostics.activations import Seen, watching
from nnfit.diagnostics.readings import read
from nnfit.engines.logbook import Logbook, Weights
from nnfit.engines.session import THREADS_FROM, Session, new_trainer, threads
from nnfit.engines.stacked import tables
from nnfit.engines.stacked.descent import Descent, batch_loss
from nnfit.engines.stacked.flat import FlatNetwork
from nnfit.engines.stacked.second_order import SecondOrder
from nnfit.record import Reading

BLOCK_SECONDS = 0.5  # about the longest that a signal or a diverged loss goes unnoticed
BLOCK_STEPS = 256
SCORED_AT_ONCE = 2**20  # activations. More would be fresh memory from the system at every look


def fit_stacked(books: Sequence[Logbook], session: Session, compile: bool = False) -> None:
    """Train the ensembles of one stack, filling their logbooks."""
    if saved := session.restore():
        for book, state in zip(books, saved["books"], strict=True):
            book.load_state_dict(state)
    module = StackedModule(books, session, compile, saved)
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
        compile: bool,
        saved: dict[str, Any] | None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.books, self.session, self.compiles = books, session, compile
        self.ensembles = [book.ensemble for book in books]
        self.ensemble = self.ensembles[0]  # stands for all in what they share
        self.saved, self.step = saved, saved["step"] if saved else 0
        self.running = [j for j, book in enumerate(books) if not book.is_over(self.step)]
        self.bounds = [0, *accumulate(len(ensemble.members) for ensemble in self.ensembles)]
        self.watched = torch.tensor(self.bounds[1:]) - 1

    def configure_optimizers(self) -> None:
        """The stepper holds the parameters and updates them itself."""

    def on_fit_start(self) -> None:
        ensemble, device = self.ensemble, self.trainer.strategy.root_device
        self.flat = FlatNetwork(ensemble.network(ensemble.seed).to(device), ensemble.hardware.bf16)
        theta, self.own = self._initial_state(device)
        if ensemble.recipe.optimizer.is_marquardt:
            self.stepper = SecondOrder(self.ensembles, self.flat, theta, self.own)
        else:
            self.stepper = Descent(self.ensembles, self.flat, theta, self.own, self.compiles)
        self.session.notes.append(f"The step of {len(theta):,} networks is {self.stepper.method}.")
        folds = [member.fold for each in self.ensembles for member in each.members]
        kept = {each.split.kept: each for each in self.ensembles}
        samples = {fold: each.sample() for fold, each in kept.items()}
        self.held_out = tables.padded(folds, {f: f.val for f in folds}, ensemble.dtype).to(device)
        self.samples = tables.padded(
            [j.split.kept for j in self.ensembles], samples, ensemble.dtype
        ).to(device)
        for book, loss in zip(self.books, self._train_losses(theta), strict=True):
            book.initial_loss = loss
        if self.saved:
            self.stepper.load(self.saved["state"])

    def train_dataloader(self) -> Iterator[int]:
        """Where each block ends. Every logging point ends one."""
        longest = BLOCK_SECONDS / self.ensemble.step_seconds / len(self.ensembles)
        step, longest = self.step, min(max(int(longest), 1), BLOCK_STEPS)
        while step < self.ensemble.steps and self.running:
            step = min(step + longest, self.ensemble.next_point(step))
            yield step

    @torch.no_grad()
    def training_step(self, stop: int, batch_idx: int) -> None:
        self.stepper.advance(self.step, stop - 1)
        before = self.stepper.theta
        self.stepper.advance(stop - 1, stop)
        theta = self.stepper.theta
        sound = theta.sum(dim=1).isfinite().tolist()
        due = self.running
        if stop != self.ensemble.next_point(self.step):
            due = [j for j in due if not all(sound[self.bounds[j] : self.bounds[j + 1]])]
        if due:
            self._look(stop, due, before, theta)
        self.step = stop
        self.running = [j for j in self.running if not self.books[j].is_over(stop)]
        self.session.tick(self, stop / self.ensemble.steps)
        self.trainer.should_stop = self.session.interrupted or not self.running

    def progress_state(self) -> dict[str, Any]:
        books = [book.state_dict() for book in self.books]
        return {"step": self.step, "state": self.stepper.state, "books": books}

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

    def _named(self, theta: Tensor, members: Tensor | slice | int) -> Weights:
        """The parameters and buffers of these members."""
        buffers = {name: values[members] for name, values in self.own.items()}
        return self.flat.named(theta[members]) | buffers

    def _look(self, step: int, due: list[int], before: Tensor, theta: Tensor) -> None:
        """Write this step into the logbooks of the ensembles that are `due`."""
        result = self.stepper.result
        outputs, losses = self._score(self._named(result, slice(None)), self.held_out)
        totals, train_losses = losses.tolist(), self._train_losses(result)
        readings = self._probe(step, before, theta)
        for j in due:
            book, first = self.books[j], self.bounds[j]
            if scored := len(book.ensemble.split.folds) * book.ensemble.recipe.replicas:
                total = sum(totals[first : first + scored]) / book.mean_weight
                book.add_held_out(step, total, scored)
            book.add_reading(step, train_losses[j], readings[j])
            if book.may_choose(step):
                for k in range(first, self.bounds[j + 1]):
                    book.keep(step, k - first, outputs[k], partial(self._weights, result, k))

    def _weights(self, theta: Tensor, member: int) -> Weights:
        named = self._named(theta, member)
        return {name: view.to("cpu", copy=True) for name, view in named.items()}

    def _train_losses(self, theta: Tensor) -> list[float]:
        _, losses = self._score(self._named(theta, self.watched), self.samples)
        return (losses / self.samples[..., -1].sum(dim=1)).tolist()

    def _score(self, named: Weights, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's outputs on its rows, and its loss summed over them."""
        x, y, weights = tables.columns(rows, len(self.ensemble.spec.targets))
        if not weights.numel():
            return y, weights.sum(dim=1)
        at_once = max(SCORED_AT_ONCE // (len(rows) * self.ensemble.size.units), 1)
        outputs = torch.cat([vmap(self.flat)(named, part) for part in x.split(at_once, dim=1)], 1)
        return outputs, (self.ensemble.objective(outputs, y) * weights).where(weights > 0, 0).sum(
            dim=1
        )

    def _probe(self, step: int, before: Tensor, after: Tensor) -> list[Reading]:
        """Run the step's forward and backward pass again, uncompiled, with hooks on."""
        if not self.ensemble.record:
            return [Reading({})] * len(self.ensembles)

        def loss(named: Weights, own: Weights, *batch: Tensor) -> tuple[Tensor, dict[str, Seen]]:
            with watching(self.flat.network) as seen:
                return batch_loss(self.ensemble, self.flat, named | own, *batch), seen

        rows, keys = self.stepper.batch(step - 1, self.watched)
        # The hooks should not meet padding, so it is replaced by the first row, still at weight 0.
        rows[..., :-1] = rows[..., :-1].where(rows[..., -1:] > 0, rows[:, :1, :-1])
        named, stepped = (self.flat.named(theta[self.watched]) for theta in (before, after))
        own = {name: values[self.watched] for name, values in self.own.items()}
        gradients, seen = vmap(grad(loss, has_aux=True))(named, own, rows, keys)
        histograms = self.ensemble.wants_histograms(step)
        return read(self.flat.network, seen, gradients, named, stepped, histograms)
