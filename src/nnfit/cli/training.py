"""`nnfit train`: a Hydra app, with its errors put plainly."""

import os
import sys
from contextlib import chdir, nullcontext
from pathlib import Path
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from nnfit.cli import EXPECTED, complain
from nnfit.cli.arguments import protected, resumption
from nnfit.errors import RunFailed
from nnfit.experiment.composing import CONF, Composed, plain_errors
from nnfit.reports.terminal import run_summary
from nnfit.runs.folder import (
    LAUNCH,
    is_finished,
    read_record,
    remove_if_empty,
    resume_hint,
    shortened,
)


def train(arguments: list[str]) -> int:
    arguments, directory = resumption(protected(arguments))
    app = hydra.main(str(CONF), "config", version_base="1.3")(_job)
    try:
        with (
            chdir(directory) if directory else nullcontext(),
            patch.object(sys, "argv", ["nnfit train", *arguments]),
            patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # Hydra then raises, and prints nothing
            plain_errors(),
        ):
            app()
    except SystemExit as ended:
        return int(ended.code or 0)
    return 0


def _job(config: DictConfig) -> float:
    """Train one config. Returns its held-out loss, for sweepers that search."""
    try:
        return _train(config)
    except EXPECTED as error:
        code = complain(error)
        if HydraConfig.get().mode == RunMode.MULTIRUN and not isinstance(error, KeyboardInterrupt):
            raise RunFailed from None  # a stock launcher goes on to the next job
        sys.exit(code)


def _train(config: DictConfig) -> float:
    hydra_config = HydraConfig.get()
    folder = shortened(Path(hydra_config.runtime.output_dir))
    try:
        composed = Composed.of(config, hydra_config)  # type: ignore[arg-type]
        if composed.config.resume and is_finished(folder):
            record = read_record(folder)
        else:
            from nnfit.experiment.single import train_one  # after the quick check of the config

            record = train_one(composed, folder).record
    except (KeyboardInterrupt, OSError):
        if (folder / LAUNCH).exists():
            print(resume_hint(folder), file=sys.stderr)
        raise
    finally:
        remove_if_empty(folder)  # Hydra makes it before the config is checked
    print(run_summary(record, folder))
    if record.metrics.status != "ok":
        raise RunFailed
    return (record.metrics.val or record.metrics.train)["loss"]
