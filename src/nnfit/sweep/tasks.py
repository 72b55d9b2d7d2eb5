"""A task is what one worker does in one go: a stack of runs, or a run that trains by itself."""

import gc
import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from nnfit.engines.logbook import Logbook
from nnfit.engines.session import Session
from nnfit.engines.stacked.stacks import form_stacks, seconds
from nnfit.pipeline.results import Result
from nnfit.pipeline.run import Run, carry_out
from nnfit.runs.folder import is_finished

TRAINING = 0.8  # of the progress bar; writing the folders takes the rest


@dataclass(frozen=True)
class Task:
    runs: Sequence[Run]
    checkpoint: Path | None = None  # of a stack

    @property
    def seconds(self) -> float:
        """A rough time on one core."""
        return seconds([job for run in self.runs for job in run.plan.ensembles])

    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if not is_finished(run.folder)]

    def execute(self, report: Callable[[float], None] = lambda _share: None) -> None:
        """Finish every run, well or badly. Only an interruption or a full disk stops it short."""
        runs = self.unfinished()
        counts = count(1)

        def on_end(run: Run, end: Result | Exception) -> None:
            if isinstance(end, Exception):
                _announce(run, f"failed: {end}")
            elif end.record.metrics.status == "diverged" and self.checkpoint is None:
                _announce(run, "diverged")
            report(TRAINING + (1 - TRAINING) * next(counts) / len(runs))

        carry_out(runs, partial(self._train, runs, report), on_end)
        if self.checkpoint and not self.unfinished():
            self.checkpoint.unlink(missing_ok=True)
        # A Trainer and its module refer to each other, and the command collects garbage rarely.
        gc.collect(generation=1)

    def fail(self, cause: str) -> None:
        for run in self.unfinished():
            run.abandon("failed", cause)
            _announce(run, f"failed: {cause}")

    def _train(self, runs: list[Run], report: Callable[[float], None]) -> None:
        if self.checkpoint is None:
            for run in runs:
                run.train(lambda share: report(TRAINING * share))
            return
        from nnfit.engines.stacked.engine import fit_stacked  # which needs private parts of torch

        books = [
            run.books[0] if run in runs else Logbook(run.plan.ensembles[0]) for run in self.runs
        ]
        sound = list(runs)

        def tick(share: float) -> None:
            report(TRAINING * share)
            for run in [run for run in sound if run.books[0].diverged_at]:
                sound.remove(run)
                _announce(run, f"diverged by step {run.books[0].diverged_at:,}")

        every = self.runs[0].plan.config.trainer.checkpoint_seconds
        session = Session(self.checkpoint, every, tick)
        fit_stacked(books, session)
        for run in runs:
            run.log(*session.notes)


def form_tasks(runs: Sequence[Run], checkpoints: Path, workers: int) -> list[Task]:
    """The longest first, so that no worker is left with a long one at the end."""
    stackable = {
        run.plan.ensembles[0]: run
        for run in runs
        if run.plan.engine == "stacked" and len(run.plan.ensembles) == 1
    }
    tasks = [Task([run]) for run in runs if run.plan.ensembles[0] not in stackable]
    if not all(job.hardware.is_one_cpu for job in stackable):
        workers = 1  # stacks on a device run one after another, so the wider the better
    for stack in form_stacks(list(stackable), workers):
        members = [stackable[job] for job in stack]
        # Named by its jobs, so that no other stack takes it for its own. The flag is format 1's.
        name = zlib.crc32(repr([False, *(run.folder.name for run in members)]).encode())
        tasks.append(Task(members, checkpoints / f"{name:08x}.pt"))
    return sorted(tasks, key=lambda task: task.seconds, reverse=True)


def _announce(run: Run, news: str) -> None:
    settings = " ".join(f"{key}={value}" for key, value in run.swept.items())
    clear = "\r\033[K" if sys.stderr.isatty() else ""  # the bar's line, which another process owns
    print(f"{clear}Job {run.folder.name} ({settings}) {news}", file=sys.stderr, flush=True)
