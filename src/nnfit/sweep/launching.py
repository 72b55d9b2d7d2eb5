"""From lists of overrides to finished run folders."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from hydra.core.config_loader import ConfigLoader
from hydra.core.utils import JobReturn, JobStatus, setup_globals
from omegaconf import DictConfig
from tqdm import tqdm

from nnfit.config.composing import Composed
from nnfit.errors import RunFailed, UserError
from nnfit.pipeline.plan import Planner
from nnfit.pipeline.run import Run
from nnfit.pipeline.single import progress_bar
from nnfit.runs import folder as files
from nnfit.sweep.composer import Composer
from nnfit.sweep.folder import swept_settings
from nnfit.sweep.tasks import Task, form_tasks


class Executor(Protocol):
    workers: int
    remote: bool  # whether they are on other machines

    def execute(self, tasks: Sequence[Task], report: Callable[[float], None]) -> None:
        """Run every task, and tell `report` the share of all their jobs that is done."""


class Sweep:
    def __init__(self, loader: ConfigLoader, config: DictConfig, executor: Executor) -> None:
        setup_globals()
        self.compose, self.executor = Composer(loader, config), executor
        self.planner = Planner(remote=executor.remote)
        self.folder, self.resuming = Path(config.hydra.sweep.dir), config.resume is not None
        self.report: Callable[[float], None] | None = None  # for a caller with a bar of its own
        self._unchecked: list[Run] = []

    def launch(
        self,
        jobs: Sequence[Sequence[str]],
        first: int,
        settings: Sequence[Mapping[str, str]] | None = None,
    ) -> list[JobReturn]:
        """`settings` are each job's swept values, where these jobs are too few to show them."""
        runs, refused, folders = [], [], []
        settings = settings or swept_settings(jobs)
        for number, (overrides, swept) in enumerate(zip(jobs, settings, strict=True), first):
            composed, folder = Composed({}, {}, list(overrides)), self.folder / str(number)
            try:
                composed, folder = self.compose(overrides, number)
                runs.append(Run(folder, composed, self.planner.plan(composed.config), swept))
            except UserError as error:
                if (folder / files.LAUNCH).exists() and files.read_launch(folder).data:
                    raise  # it began once, so something has changed; what it has must stay
                refused.append((composed, folder, error))
            folders.append(folder)
        if not runs and not first:
            raise refused[0][2]
        for folder in () if self.resuming else folders:
            files.check_free(folder)
        self._unchecked += runs if self.resuming else []
        # A change does harm only once new results would join the old ones.
        if self._unchecked and not all(map(files.is_finished, folders)):
            for run in self._unchecked:
                run.check_unchanged()
                if run.starts_over:
                    raise UserError(
                        f"An earlier nnfit began {self.folder} with other defaults, so new jobs "
                        "would not compare with its finished ones. Start a new sweep, or finish "
                        f"jobs one by one, as with resume={run.folder}."
                    )
            self._unchecked.clear()
        for composed, folder, cause in refused:
            composed.write(folder)
            files.abandon(folder, "failed", "none", str(cause))
            tqdm.write(f"Job {folder.name} failed: {cause}", file=sys.stderr)
        self._execute(runs)
        return [
            _Returned(overrides, folder) for overrides, folder in zip(jobs, folders, strict=True)
        ]

    def _execute(self, runs: list[Run]) -> None:
        # Formed from all the runs, so that a resumed stack is the one that left its checkpoint.
        tasks = form_tasks(runs, self.folder / files.CHECKPOINTS, self.executor.workers)
        tasks = [task for task in tasks if task.unfinished()]
        if self.report:
            self.executor.execute(tasks, self.report)
        else:
            count = sum(len(task.runs) for task in tasks)
            with progress_bar(f"Training {count:,} jobs") as report:
                self.executor.execute(tasks, report)


class _Returned(JobReturn):
    """Holds a job's held-out loss, for sweepers that search. A failure is already reported."""

    def __init__(self, overrides: Sequence[str], folder: Path) -> None:
        metrics = files.read_metrics(folder) if files.is_finished(folder) else None
        ok = metrics is not None and metrics.status == "ok"
        status = JobStatus.COMPLETED if ok else JobStatus.FAILED
        super().__init__(list(overrides), working_dir=str(folder), status=status)
        self._return_value = (metrics.val or metrics.train)["loss"] if metrics and ok else None

    @property  # type: ignore[misc]
    def return_value(self) -> float:
        if self.status != JobStatus.COMPLETED:
            raise RunFailed
        return self._return_value
