"""From lists of overrides to finished run folders."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from hydra.core.utils import JobReturn, JobStatus, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf
from tqdm import tqdm

from nnfit.config.app import QuietReturn
from nnfit.config.composing import Composed, as_current
from nnfit.errors import RunFailed, UserError
from nnfit.pipeline.plan import Planner
from nnfit.pipeline.run import Run, abandon
from nnfit.pipeline.single import progress_bar
from nnfit.runs import folder as files
from nnfit.runs.claims import remove_checkpoints
from nnfit.sweep.composer import Composer
from nnfit.sweep.folder import swept_settings
from nnfit.sweep.tasks import Task, form_tasks


class Executor(Protocol):
    workers: int
    remote: bool  # whether they are on other machines

    def execute(self, tasks: Sequence[Task], report: Callable[[float], None]) -> None:
        """Run every task, and tell `report` the share of all their jobs that is done."""

    def staying(self, planner: Planner) -> AbstractContextManager[None]:
        """Within it, workers may be kept from one call of `execute` to the next."""


class Sweep:
    def __init__(
        self, context: HydraContext, task: TaskFunction, config: DictConfig, executor: Executor
    ) -> None:
        setup_globals()
        self.compose, self.executor = Composer(context.config_loader, config), executor
        self.callbacks, self.task = context.callbacks, task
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
                if run.starts_over and not any(
                    map(files.is_finished, files.job_folders(self.folder))
                ):
                    remove_checkpoints(self.folder)
                elif run.starts_over:
                    raise UserError(
                        f"An earlier nnfit began {self.folder} with other defaults, so new jobs "
                        "would not compare with its finished ones. Start a new sweep, or finish "
                        f"jobs one by one, as with resume={run.folder}."
                    )
            self._unchecked.clear()
        for composed, folder, cause in refused:
            abandon(folder, composed, "failed", str(cause))
            tqdm.write(f"Job {folder.name} failed: {cause}", file=sys.stderr)
        with self._calling_back(runs if self.callbacks.callbacks else []):
            self._execute(runs)
        return [
            _returned(overrides, folder) for overrides, folder in zip(jobs, folders, strict=True)
        ]

    @contextmanager
    def _calling_back(self, runs: list[Run]) -> Iterator[None]:
        """Jobs train side by side, so Hydra's callbacks hear that all start, then that all end."""
        configs = {
            run: self.compose.whole(run.composed.overrides, run.composed.hydra["job"]["num"])
            for run in runs
            if not files.is_finished(run.folder)
        }
        for run, config in configs.items():
            run.composed.write(run.folder, **run.checksums)
            with as_current(config):
                self.callbacks.on_job_start(config=config, task_function=self.task)
        yield
        for run, config in configs.items():
            returned = _returned(run.composed.overrides, run.folder)
            returned.cfg = OmegaConf.masked_copy(config, list(run.composed.tree))
            returned.hydra_cfg = OmegaConf.masked_copy(config, "hydra")
            with as_current(config):
                self.callbacks.on_job_end(config=config, job_return=returned)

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


def _returned(overrides: Sequence[str], folder: Path) -> JobReturn:
    """A job's held-out loss, for sweepers that search, or the failure that is already reported."""
    metrics = files.read_metrics(folder) if files.is_finished(folder) else None
    returned = QuietReturn(list(overrides), working_dir=str(folder))
    if metrics and metrics.status == "ok":
        returned.status, returned._return_value = (
            JobStatus.COMPLETED,
            (metrics.val or metrics.train)["loss"],
        )
    else:
        returned.status, returned._return_value = JobStatus.FAILED, RunFailed()
    return returned
