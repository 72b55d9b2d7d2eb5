"""What a worker with a memory of its own is sent, and what it does with it.

It gets configs, not data: it reads and plans them again, and writes to the sweep's own folders.
"""

import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock

from nnfit.config.composing import Composed
from nnfit.engines.cuda import cuda_works
from nnfit.engines.session import threads
from nnfit.engines.workers import Report
from nnfit.errors import UserError
from nnfit.pipeline.plan import Planner
from nnfit.pipeline.run import Run, abandon
from nnfit.runs import interrupts
from nnfit.sweep.tasks import Task


class Unplanned(NamedTuple):
    folder: Path
    composed: Composed
    swept: Mapping[str, str]
    checksums: Mapping[str, str]

    def planned(self, planner: Planner) -> Run:
        config = self.composed.config
        if config.accelerator.name == "gpu" and not cuda_works():
            raise UserError(
                "accelerator=gpu found no GPU on the worker. Ask for one with "
                "hydra.launcher.gpus_per_node=1, on a partition that has them."
            )
        plan = planner.plan(config)
        if plan.origin != self.checksums["origin"]:
            raise UserError("The model in model.start_from has changed since the sweep started.")
        if plan.problem.checksum != self.checksums["data"]:
            raise UserError("The worker read other data than the sweep was started on.")
        return Run(self.folder, self.composed, plan, self.swept)


@dataclass(frozen=True)
class Ticket:
    """A task without its data."""

    runs: Sequence[Unplanned]
    checkpoint: Path | None

    @classmethod
    def of(cls, task: Task) -> Self:
        runs = [Unplanned(r.folder, r.composed, r.swept, r.checksums) for r in task.runs]
        return cls(runs, task.checkpoint)

    def execute(self, planner: Planner, report: Report = lambda _share: None) -> None:
        try:
            runs = [run.planned(planner) for run in self.runs]
        except UserError as error:
            self.fail(str(error))
            return
        if (task := Task(runs, self.checkpoint)).unfinished():
            task.execute(report)

    def fail(self, cause: str) -> None:
        for run in self.runs:
            abandon(run.folder, run.composed, "failed", cause, **run.checksums)


def work(tickets: Sequence[Ticket], directory: Path, locks: Path, cores: int) -> None:
    # submitit ignores SIGTERM, and on the warning of a time limit exits in the middle of a step.
    interrupts.install(held=False)
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
    planner = Planner()
    try:
        with chdir(directory), threads(cores):
            for ticket in tickets:
                # A worker outlives a sweep that is killed, so a resumed one may find it here.
                with FileLock(locks / f"{ticket.runs[0].folder.name}.lock"):
                    ticket.execute(planner)
    except KeyboardInterrupt:
        sys.exit("Interrupted.")  # leaves no result, which is how the sweep knows
