"""One run and its folder, from the first file written there to the last."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from nnfit.config.composing import Composed
from nnfit.engines.ddp.engine import fit_distributed
from nnfit.engines.logbook import Logbook
from nnfit.engines.session import Session
from nnfit.engines.stacked.engine import fit_stacked
from nnfit.engines.stacked.stacks import form_stacks
from nnfit.engines.standard import fit_standard
from nnfit.inference.recommend import save_rated
from nnfit.pipeline.checksums import check_unchanged, checksums
from nnfit.pipeline.finetuning import inherited_rows
from nnfit.pipeline.lineage import save_trained_on
from nnfit.pipeline.plan import Plan
from nnfit.pipeline.results import Result, conclude, describe
from nnfit.pipeline.tensorboard import Board
from nnfit.pipeline.trainer import trainer_options
from nnfit.pipeline.workers import Report, Work, spread_over, usable_cores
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
        self.starts_over = not check_unchanged(self.folder, self.composed.tree, self.plan)

    @cached_property
    def checksums(self) -> dict[str, str]:
        return checksums(self.composed.tree, self.plan)

    def begin(self) -> None:
        if self.starts_over:
            remove_checkpoints(self.folder)
            self.log("An earlier nnfit began this run with other defaults, so it starts over.")
        self.composed.write(self.folder, from_frame=self.from_frame, **self.checksums)
        for name in (files.METRICS, files.REPORT):  # of an attempt that was cut short
            (self.folder / name).unlink(missing_ok=True)
        self._board = Board(self.folder)
        self.books = [Logbook(job) for job in self.plan.jobs]
        self.books[-1].on_reading = self._board.follow
        recipes = "; ".join(describe(job.recipe) for job in self.plan.jobs)
        self.log(self.command, f"Engine: {self.plan.engine}, because {self.plan.reason}.", recipes)

    def train(self, report: Report = lambda _share: None) -> None:
        """Train this run's jobs, which are side by side in processes of their own if several."""
        jobs = self.plan.jobs
        forks = len(jobs) > 1 and jobs[0].hardware.is_one_cpu and usable_cores() > 1
        pieces = [
            Work(partial(self._train_job, index, forks), job.steps * (2e-4 + job.step_seconds))
            for index, job in enumerate(jobs)
        ]
        pieces.sort(key=lambda piece: piece.size, reverse=True)
        spread_over(usable_cores() if forks else 1, pieces, report)
        for index in range(len(jobs)) if forks else ():
            self._train_job(index, False, lambda _share: None)  # reads its finished checkpoint

    def _train_job(self, index: int, forked: bool, report: Report) -> None:
        book, seconds = self.books[index], self.plan.config.trainer.checkpoint_seconds
        checkpoint = self.folder / files.CHECKPOINTS / f"{index}.pt"
        options = partial(trainer_options, self.plan.config, self.folder.absolute())
        session = Session(checkpoint, seconds, report, saves_result=forked, trainer_options=options)
        if self.plan.engine == "stacked":
            fit_stacked([book], session, form_stacks([book.job])[0].compile)
        elif book.job.hardware.ranks > 1:
            fit_distributed(book, session)
        else:
            fit_standard(book, session)
        self.log(*session.notes)

    def finish(self, illustrated: bool) -> Result:
        result = conclude(self.plan, self.books, self.command)
        record, study = result.record, self.plan.study
        if result.model:
            result.model.save(self.folder)
            save_trained_on(self.folder, study.trained_on, inherited_rows(self.plan.config))
            if isinstance(record.spec.inputs, Pairs):
                earlier = self.plan.config.model.start_from
                save_rated(study.dataset.rows.inputs, self.folder, earlier)
        files.write_record(self.folder, record)
        self._board.finish(self.plan, result, self.swept)
        if illustrated:
            illustrate(self.folder, record)
        self.log(*record.notes, record.verdict)
        files.write_json(self.folder / files.METRICS, record.metrics)
        remove_checkpoints(self.folder)
        self.books = []
        return result

    def log(self, *lines: str) -> None:
        files.log(self.folder, lines)

    @property
    def command(self) -> str:
        return shlex.join(["nnfit", "train", *self.composed.overrides])
