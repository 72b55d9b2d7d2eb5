"""A search: ask Optuna for a batch of trials, train them as one sweep, and go round again.

The only state is the list of trials asked for so far. Their losses are in the job folders, and the
next batch follows from both, so resuming is the same loop over work that is already done.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Annotated

import msgspec
import optuna
from hydra.core.utils import JobReturn, JobStatus
from msgspec import Meta, Struct
from optuna.trial import FrozenTrial, create_trial

from nnfit.data.batches import mix
from nnfit.engines.workers import Report
from nnfit.errors import RunFailed, UserError
from nnfit.pipeline.single import progress_bar
from nnfit.reports.text import is_finite
from nnfit.runs.files import damaged, write
from nnfit.runs.folder import job_folders
from nnfit.sweep.grid import MOST_JOBS
from nnfit.sweep.launching import Sweep
from nnfit.sweep.space import Point, Space

MOST_TRIALS = 5_000  # the sampler weighs every earlier trial for each new one
TRIALS = "trials.json"


class Budget(Struct, forbid_unknown_fields=True):
    n_trials: Annotated[int, Meta(ge=1, le=MOST_TRIALS)]
    batch_size: Annotated[int, Meta(ge=1)]
    seed: int


class Search:
    def __init__(self, space: Space, budget: Budget, sweep: Sweep) -> None:
        if (jobs := budget.n_trials * len(space.seeds)) > MOST_JOBS:
            raise UserError(f"Trials times seeds make {jobs:,} jobs; the limit is {MOST_JOBS:,}.")
        self.space, self.budget, self.sweep = space, budget, sweep
        self.journal = sweep.folder / TRIALS
        self.history: list[FrozenTrial] = []
        self.losses: dict[str, float] = {}  # by a trial's settings, so that none trains twice

    def run(self) -> None:
        total, size = self.budget.n_trials, self.budget.batch_size
        points = self._recorded() if self.sweep.resuming else []
        workers = self.sweep.executor.staying(self.sweep.planner)
        with progress_bar(f"Searching {total:,} trials") as report, workers, _quiet():
            for start in range(0, total, size):
                stop = min(start + size, total)
                if len(points) < stop:
                    points += self._ask(stop - len(points))
                    # A failed job is tried again on resuming. Should it then finish, the sampler
                    # would no longer propose what the later folders hold.
                    write(self.journal, msgspec.json.encode(points))
                self.sweep.report = _between(start / total, stop / total, report)
                self._try(points[start:stop])
        if not any(map(math.isfinite, self.losses.values())):
            raise RunFailed

    def _ask(self, count: int) -> list[Point]:
        seed = mix(self.budget.seed, len(self.history))
        # The liar counts a batch's earlier trials as bad. Without it they all land on one spot.
        sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        study = optuna.create_study(sampler=sampler)
        study.add_trials(self.history)
        return [study.ask(self.space.distributions).params for _ in range(count)]

    def _try(self, points: Sequence[Point]) -> None:
        trials = [self.space.settings(point) for point in points]
        new = {repr(trial): trial for trial in trials if repr(trial) not in self.losses}
        results = iter(self._launch([job for trial in new.values() for job in trial]))
        for name, trial in new.items():
            self.losses[name] = fmean([_loss(next(results)) for _ in trial])
        for point, trial in zip(points, trials, strict=True):
            self.history.append(self._trial(point, self.losses[repr(trial)]))

    def _launch(self, settings: Sequence[dict[str, str]]) -> list[JobReturn]:
        first = len(self.losses) * len(self.space.seeds)
        try:
            return self.sweep.launch(list(map(self.space.overrides, settings)), first, settings)
        except UserError:
            if not job_folders(self.sweep.folder):  # refused before any work, so nothing stays
                self.journal.unlink()
            raise

    def _trial(self, point: Point, loss: float) -> FrozenTrial:
        return create_trial(params=dict(point), distributions=self.space.distributions, value=loss)

    def _recorded(self) -> list[Point]:
        if not self.journal.exists():
            return []
        try:
            points = msgspec.json.decode(self.journal.read_bytes(), type=list[Point])
            for point in points:
                self._trial(point, math.inf)  # refuses whatever lies outside the space
        except (msgspec.DecodeError, ValueError) as error:
            raise damaged(self.journal) from error
        return points


def _loss(result: JobReturn) -> float:
    """Infinite if it went wrong. Optuna ignores a trial marked failed, and would go there again."""
    is_scored = result.status == JobStatus.COMPLETED and is_finite(result.return_value)
    return result.return_value if is_scored else math.inf


def _between(start: float, stop: float, report: Report) -> Report:
    return lambda share: report(start + share * (stop - start))


@contextmanager
def _quiet() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
