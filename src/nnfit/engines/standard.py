"""The standard engine: a `FitModule` in a Trainer for each of an ensemble's networks.

It is the reference for the stacked engine. This file says which network trains when, and in which
process. `member.py` trains one.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nnfit.cores import sharing_cores
from nnfit.engines.logbook import Logbook
from nnfit.engines.member import MemberFit
from nnfit.engines.progress import Progress
from nnfit.engines.session import Session
from nnfit.engines.workers import Report, Work, spread_over, usable_cores

FORKS_FROM = 0.1  # seconds that a network trains for. A shorter time would not repay a fork
STEP_SECONDS = 1e-3  # what Lightning adds to a step
ROUND_GROWTH = 1.25  # a round is at least this much further than the last, so that they are few

NewFit = Callable[[Progress, int, int, Session], MemberFit]


def fit_standard(book: Logbook, session: Session, new_fit: NewFit = MemberFit) -> None:
    """Train the ensemble's members, filling its logbook.

    Patience goes by the loss of all the folds together. So they train in rounds, each of which ends
    where it could first run out, and the networks with no held-out rows then go as far as they did.
    """
    ensemble, progress = book.ensemble, Progress.restored(book, session.restore())
    engine = Engine(progress, session, new_fit)
    # The user's callbacks may monitor val_loss, which those networks take from the folds too.
    waits = ensemble.recipe.patience or session.trainer_options()
    everyone = list(range(len(ensemble.members)))
    first = [index for index in everyone if len(ensemble.members[index].fold.val) or not waits]
    while left := progress.short_of(ensemble.steps, first):
        engine.train(first, _round_end(progress, left) if len(first) > 1 else ensemble.steps)
    engine.train(everyone, ensemble.steps)
    with session.holding_signals():
        session.close(progress)


def _round_end(progress: Progress, members: list[int]) -> int:
    """The step to which the next round takes `members`: the first at which patience can run out."""
    book, ensemble = progress.book, progress.book.ensemble
    if not ensemble.recipe.patience:
        return ensemble.steps
    runs_out = (book.best or 0) + ensemble.recipe.patience * ensemble.steps_per_epoch
    reached = min(map(progress.step, members))
    return ensemble.next_point(max(runs_out - 1, int(reached * ROUND_GROWTH)))


@dataclass
class Engine:
    """Trains members in this process, or in workers where that pays."""

    progress: Progress
    session: Session
    new_fit: NewFit

    def train(self, members: list[int], until: int) -> None:
        """Bring `members` to the step `until`.

        Workers go ahead, each with a checkpoint of its own. Their results enter the logbook here in
        the members' order, so the number of cores changes nothing.
        """
        progress, session = self.progress, self.session
        self._send_workers(progress.short_of(until, members), until)
        for index in members:
            if progress.short_of(until, [index]):
                progress.adopt(index, self._worker_session(index).restore())
            if progress.short_of(until, [index]):
                self._train_here(progress, index, until, session)

    def _train_here(self, progress: Progress, index: int, until: int, session: Session) -> None:
        with session.holding_signals():
            fit = self.new_fit(progress, index, until, session)
            with session.running(fit.ensemble.hardware), sharing_cores():
                fit.run()
            if session.interrupted:
                session.close(progress)

    def _send_workers(self, members: list[int], until: int) -> None:
        progress, ensemble = self.progress, self.progress.book.ensemble
        steps = until - min(map(progress.step, members), default=until)
        seconds = steps * (STEP_SECONDS + ensemble.step_seconds / len(ensemble.members))
        may_fork = len(members) > 1 and ensemble.hardware.is_one_cpu and self.session.checkpoint
        if not may_fork or seconds < FORKS_FROM or (workers := usable_cores()) == 1:
            return
        with self.session.holding_signals():
            self.session.save(progress)  # what the workers' checkpoints go on from
            self.session.close(progress)
        done, whole = (
            progress.share,
            len(members) * steps / (len(ensemble.members) * ensemble.steps),
        )
        pieces = [Work(partial(self._work, index, until), 1) for index in members]
        spread_over(workers, pieces, lambda share: self.session.report(done + share * whole))

    def _work(self, index: int, until: int, report: Report) -> None:
        progress, session = self.progress.for_worker(index), self._worker_session(index)
        start = progress.step(index)
        session.report = lambda _: report((progress.reached - start) / (until - start))
        progress.adopt(index, session.restore())
        # The parent trains what a worker has failed to, and so meets and reports the error itself.
        with suppress(Exception), session.holding_signals():
            if progress.short_of(until, [index]):
                self._train_here(progress, index, until, session)
            session.close(progress)

    def _worker_session(self, index: int) -> Session:
        own: Path | None = self.session.checkpoint
        own = own and own.with_stem(f"{own.stem}-{index}")
        return replace(self.session, checkpoint=own, saves_result=True)
