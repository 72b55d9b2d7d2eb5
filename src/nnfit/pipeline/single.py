"""Training one config, start to finish."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from hydra.types import RunMode
from tqdm import tqdm

from nnfit.config.composing import Composed
from nnfit.cores import sharing_cores
from nnfit.data.dataset import Dataset
from nnfit.errors import UserError
from nnfit.pipeline.plan import Planner
from nnfit.pipeline.results import Result
from nnfit.runs import folder as files
from nnfit.runs import interrupts
from nnfit.runs.claims import claimed, sweep_held


def train_one(
    composed: Composed,
    folder: Path,
    dataset: Dataset | None = None,
    quiet: bool = False,
    illustrated: bool = True,
) -> Result:
    resuming, from_frame = composed.config.resume is not None, dataset is not None
    if resuming and from_frame:
        raise UserError("A run on a DataFrame cannot be resumed. Leave out resume=.")
    key = "folder" if from_frame else "resume" if resuming else "hydra.run.dir"
    launched = composed.hydra["mode"] == RunMode.MULTIRUN  # by a sweep, which holds its own folder
    with (
        nullcontext() if launched else sweep_held(folder, key),
        claimed(folder, key, resuming=resuming),
    ):
        if files.is_finished(folder):
            raise UserError(f"{folder} has just been finished by another process.")
        if is_new := not (folder / files.LAUNCH).exists():
            # Before the data is read, so that a run stopped while reading can be resumed too.
            files.write_json(folder / files.LAUNCH, composed.launch(from_frame=from_frame))
        try:
            interrupts.release()
            with sharing_cores():
                plan = Planner(dataset).plan(composed.config)
            from nnfit.pipeline.run import Run, carry_out  # late: no refusal waits for Lightning

            run = Run(folder, composed, plan, from_frame=from_frame)
            run.check_unchanged()
        except KeyboardInterrupt:
            files.abandon(folder, "interrupted", "none", "Interrupted.")
            raise
        except Exception:
            if is_new:  # refused before any work, so the folder stays free
                (folder / files.LAUNCH).unlink()
            raise

        def train() -> None:
            for warning in () if quiet else plan.warnings:
                print(warning, file=sys.stderr)
            with progress_bar(f"Training on the {plan.engine} engine", quiet) as report:
                run.train(report)

        ends: list[Result | Exception] = []
        carry_out([run], train, lambda _run, end: ends.append(end), illustrated)
    if isinstance(ends[0], Exception):
        raise ends[0]
    return ends[0]


@contextmanager
def progress_bar(title: str, quiet: bool = False) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the share done. The bar shows only on a terminal."""
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc=title, total=1, bar_format=layout, disable=quiet or None, smoothing=0) as bar:

        def report(share: float) -> None:
            bar.update(min(share, 1) - bar.n)

        yield report
        report(1)
