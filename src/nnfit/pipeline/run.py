"""The life of a run and its folder, which is the same alone, in a sweep and on a cluster."""

import errno
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nnfit.config.composing import Composed
from nnfit.engines.logbook import Logbook
from nnfit.engines.workers import Report
from nnfit.inference.recommend import save_rated
from nnfit.pipeline.checksums import check_unchanged, checksums
from nnfit.pipeline.finetuning import inherited_rows
from nnfit.pipeline.lineage import save_trained_on
from nnfit.pipeline.plan import Plan
from nnfit.pipeline.recipes import as_text
from nnfit.pipeline.results import Result, conclude
from nnfit.pipeline.tensorboard import RunEvents
from nnfit.pipeline.training import train
from nnfit.record import Status
from nnfit.reports.illustration import illustrate
from nnfit.runs import folder as files
from nnfit.runs.claims import remove_checkpoints
from nnfit.spec import Pairs


@dataclass(eq=False)
class Run:
    folder: Path
    composed: Composed
    plan: Plan
    swept: Mapping[str, str] = field(default_factory=dict)
    books: list[Logbook] = field(default_factory=list)
    from_frame: bool = False
    starts_over: bool = False  # an earlier nnfit began it, with other defaults

    def check_unchanged(self) -> None:
        """Refuse to resume if the data, the settings or the starting model have changed."""
        self.starts_over = not check_unchanged(self.folder, self.composed, self.plan)

    @cached_property
    def checksums(self) -> dict[str, str]:
        return checksums(self.composed, self.plan)

    def begin(self) -> None:
        if self.starts_over:
            remove_checkpoints(self.folder)
            self.log("An earlier nnfit began this run with other defaults, so it starts over.")
        self.composed.write(self.folder, from_frame=self.from_frame, **self.checksums)
        for name in (files.METRICS, files.REPORT):  # of an attempt that was cut short
            (self.folder / name).unlink(missing_ok=True)
        self._events = RunEvents(self.folder)
        self.books = [Logbook(job) for job in self.plan.ensembles]
        self.books[-1].on_reading = self._events.follow
        recipes = (f"Recipe: {as_text(job.recipe)}" for job in self.plan.ensembles)
        self.log(
            self.command,
            f"Engine: {self.plan.engine}, because {self.plan.reason}.",
            *recipes,
            *self.plan.warnings,
        )

    def train(self, report: Report) -> None:
        folder = self.folder.absolute()
        with self.composed.as_hydra_job(folder):
            notes = train(self.plan, self.books, folder, report)
        self.log(*notes)

    def finish(self, illustrated: bool) -> Result:
        result = conclude(self.plan, self.books, self.command, explains=illustrated)
        record, problem = result.record, self.plan.problem
        if result.model:
            result.model.save(self.folder)
            save_trained_on(self.folder, problem.trained_on, inherited_rows(self.plan.config))
            if isinstance(record.spec.inputs, Pairs):
                earlier = self.plan.config.model.start_from
                save_rated(problem.dataset.rows.inputs, self.folder, earlier)
        files.write_record(self.folder, record)
        self._events.finish(self.plan, result, self.swept)
        if illustrated:
            illustrate(self.folder, record)
        self.log(*record.notes, *record.verdict.splitlines())
        files.write_json(self.folder / files.METRICS, record.metrics)
        remove_checkpoints(self.folder)
        self.books = []
        return result

    def abandon(self, status: Status, cause: str) -> None:
        abandon(self.folder, self.composed, status, cause, self.plan.engine)

    def log(self, *lines: str) -> None:
        files.log(self.folder, lines)

    @property
    def command(self) -> str:
        return shlex.join(["nnfit", "train", *self.composed.overrides])


def carry_out(
    runs: Sequence[Run],
    train: Callable[[], None],
    on_end: Callable[[Run, Result | Exception], None],
    illustrated: bool = False,
) -> None:
    """Begin the runs, `train` them, and finish each, so that every folder says how it ended.

    `on_end` is given each result or error. An interruption or a full disk is raised, since every
    later run would meet it too.
    """
    left = list(runs)

    def fail(error: Exception, *failed: Run) -> None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            for run in left:
                if (run.folder / files.LAUNCH).exists():
                    run.abandon("failed", str(error))
            raise error
        for run in failed:
            run.abandon("failed", str(error))
            on_end(run, error)

    try:
        try:
            for run in runs:
                run.begin()
            train()
        except Exception as error:
            return fail(error, *runs)
        for run in runs:
            try:
                result = run.finish(illustrated)
            except Exception as error:
                fail(error, run)
            else:
                on_end(run, result)
            left.remove(run)
    except KeyboardInterrupt:
        for run in left:
            run.abandon("interrupted", "Interrupted.")
        raise


def abandon(
    folder: Path,
    composed: Composed,
    status: Status,
    cause: str,
    engine: str = "none",
    **checksums: str,
) -> None:
    """Mark a run that will not finish. One that never began gets what `resume=` needs."""
    with suppress(OSError):
        if not (folder / files.LAUNCH).exists():
            composed.write(folder, **checksums)
    files.abandon(folder, status, engine, cause)
