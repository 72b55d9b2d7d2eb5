"""How far each member has trained on the standard engine. It is the checkpoint."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import msgspec
from torch import Tensor

from nnfit.engines.logbook import Logbook, Weights
from nnfit.record import Reading

State = dict[str, Any]


class Look(NamedTuple):
    """What one network showed at one of the logbook's points."""

    step: int
    diverged: bool
    held_out: float | None  # the loss, summed over its fold's held-out rows
    outputs: Tensor  # on those rows
    weights: Weights  # empty unless the logbook may keep them
    watched: tuple[float, bytes] | None  # the training loss, and an encoded `Reading`


@dataclass
class Progress:
    """An ensemble's logbook, and the state from which each of its members goes on."""

    book: Logbook
    states: dict[int, State] = field(default_factory=dict)  # by member; "step" is how far it is
    reached: int = 0  # the step of the member that is training, which `states` lags behind

    @classmethod
    def restored(cls, book: Logbook, saved: State | None) -> Self:
        if not saved:
            return cls(book)
        book.load_state_dict(saved.pop("book"))
        if "states" in saved:
            return cls(book, saved["states"])
        # Format 1 trained the members one after another, and saved the one that it was at. Its
        # learning rate is that of the step before.
        del saved["optimizer"]["param_groups"]
        saved |= {"global_step": saved["step"], "average": {}, "schedulers": [], "callbacks": {}}
        finished = {index: {"step": book.ensemble.steps} for index in range(saved["member"])}
        return cls(book, finished | {saved["member"]: saved})

    def progress_state(self) -> State:
        return {"book": self.book.state_dict(), "states": self.states}

    def step(self, index: int) -> int:
        return self.states[index]["step"] if index in self.states else 0

    @property
    def share(self) -> float:
        """The share of the ensemble's work that `states` hold."""
        ensemble = self.book.ensemble
        return sum(map(self.step, self.states)) / (len(ensemble.members) * ensemble.steps)

    def short_of(self, until: int, members: list[int]) -> list[int]:
        """Those of `members` that must train on to reach `until`. Once one has diverged, only the
        watched member does, to show what went wrong."""
        book, last = self.book, len(self.book.ensemble.members) - 1
        going = (index for index in members if index == last or not book.diverged_at)
        return [i for i in going if self.step(i) < until and not book.is_over(self.step(i))]

    def enter(self, index: int, look: Look) -> None:
        book, step = self.book, look.step
        if look.diverged:
            book.diverge(step)
        if look.held_out is not None:
            book.add_held_out(step, look.held_out, members=1)
        if look.watched:
            train_loss, reading = look.watched
            book.add_reading(step, train_loss, msgspec.msgpack.decode(reading, type=Reading))
        if book.may_choose(step):
            book.keep(step, index, look.outputs, lambda: look.weights)

    def for_worker(self, index: int) -> WorkerProgress:
        """A copy for another process, whose logbook holds just enough to decide when to stop."""
        book = replace(self.book, on_reading=None, outputs={}, weights={})
        states = {index: self.states.get(index, {"step": 0})}
        return WorkerProgress(book, states, since=self.step(index))

    def adopt(self, index: int, saved: State | None) -> None:
        """Take over a worker's checkpoint, if it goes on from where this member is."""
        book, step = self.book, self.step(index)
        if not saved or saved["since"] != step or book.diverged_at:
            return
        if index == len(book.ensemble.members) - 1:
            book.initial_loss = saved["initial_loss"]
        for look in map(Look._make, saved["looks"]):
            if not book.is_over(step):
                self.enter(index, look)
            step = look.step
        self.states |= saved["states"]


@dataclass
class WorkerProgress(Progress):
    """One member's progress in a worker, which keeps its looks for the parent to enter."""

    since: int = 0  # the step at which the parent has it
    looks: list[tuple[Any, ...]] = field(default_factory=list)

    def enter(self, index: int, look: Look) -> None:
        super().enter(index, look)
        self.looks.append(tuple(look))

    def progress_state(self) -> State:
        own = {"states": self.states, "since": self.since, "looks": self.looks}
        return own | {"initial_loss": self.book.initial_loss}
