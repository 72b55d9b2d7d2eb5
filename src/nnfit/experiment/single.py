"""Training one config, start to finish."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from nnfit.data.dataset import Dataset
from nnfit.experiment.composing import Composed
from nnfit.experiment.plan import Planner
from nnfit.experiment.results import Result
from nnfit.experiment.run import Run, abandon
from nnfit.runs.folder import claimed


def train_one(
    composed: Composed, folder: Path, dataset: Dataset | None = None, quiet: bool = False
) -> Result:
    config = composed.config
    with claimed(folder, resuming=config.resume is not None):
        run = Run(folder, composed, Planner(dataset).plan(config))
        run.check_unchanged()
        try:
            run.begin()
            with progress_bar(f"Training on the {run.plan.engine} engine", quiet) as report:
                run.train(report)
            return run.finish(illustrated=True)
        except KeyboardInterrupt:
            abandon(folder, "interrupted", run.plan.engine, "Interrupted.")
            raise
        except Exception as error:
            abandon(folder, "failed", run.plan.engine, str(error))
            raise


@contextmanager
def progress_bar(title: str, quiet: bool = False) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the share done. The bar shows only on a terminal."""
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc=title, total=1, bar_format=layout, disable=quiet or None, smoothing=0) as bar:
        yield lambda share: bar.update(min(share, 1) - bar.n) and None
        bar.update(1 - bar.n)
