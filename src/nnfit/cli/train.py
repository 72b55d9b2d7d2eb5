"""`nnfit train`: a Hydra app, with its errors put plainly."""

import os
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, run_job
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from nnfit.cli import EXPECTED, complain
from nnfit.cli.arguments import CommandLine
from nnfit.cli.resuming import resumption
from nnfit.config.composing import CONF, Composed, plain_errors
from nnfit.engines.ddp.launcher import launched
from nnfit.errors import RunFailed
from nnfit.record import Record
from nnfit.reports.terminal import run_summary
from nnfit.runs import folder as files
from nnfit.runs.claims import provisional, remove_checkpoints
from nnfit.runs.files import verify


def train(arguments: list[str]) -> int:
    if place := launched():
        from nnfit.engines.ddp import team

        team.join(place)
        if place.rank:
            return team.follow()
    line = resumption(CommandLine.parse(arguments))
    _note_unused_place(line)
    app = hydra.main(str(CONF), "config", version_base="1.3")(_job)
    try:
        with (
            patch.object(sys, "argv", ["nnfit train", *line.for_hydra()]),
            patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # Hydra then raises, and prints nothing
            patch("hydra._internal.hydra.run_job", _run_job),
            plain_errors(),
        ):
            app()
    except SystemExit as ended:
        return int(ended.code or 0)
    return 0


def _note_unused_place(line: CommandLine) -> None:
    """Hydra ignores the other mode's folder without a word."""
    used, unused = "hydra.run.dir", "hydra.sweep.dir"
    if line.is_sweep:
        used, unused = unused, used
    elif "config_dir" in line.flags:  # the user's own config may set hydra.mode
        return
    keys = {override.partition("=")[0].lstrip("+") for override in line.overrides}
    if unused in keys and used not in keys:
        mode = "with" if line.is_sweep else "without"
        print(f"Note: {unused} has no effect {mode} -m. Use {used}.", file=sys.stderr)


def _run_job(*, config: DictConfig, **options: Any) -> JobReturn:
    """Hydra makes a run's folder, and may write there, before the run can be refused. It has no
    hook that could stop it."""
    OmegaConf.update(config, "hydra.output_subdir", None)
    with provisional(Path(config.hydra.run.dir), "hydra.run.dir"):
        return run_job(config=config, **options)


def _job(config: DictConfig) -> float:
    """Train one config. Returns its held-out loss, for sweepers that search."""
    hydra_config = HydraConfig.get()
    folder = files.shortened(Path(hydra_config.runtime.output_dir))
    alone = hydra_config.mode != RunMode.MULTIRUN
    try:
        record = _train(Composed.of(config, hydra_config), folder)  # type: ignore[arg-type]
        print(run_summary(record, folder))
        if record.metrics.status != "ok":
            raise RunFailed
    except EXPECTED as error:
        code, stopped = complain(error), isinstance(error, KeyboardInterrupt | OSError)
        if not alone:
            raise error if stopped else RunFailed from None  # which a stock launcher goes on from
        if stopped and (folder / files.LAUNCH).exists():
            print(files.resume_hint(folder, own=True), file=sys.stderr)
        sys.exit(code)
    return (record.metrics.val or record.metrics.train)["loss"]


def _train(composed: Composed, folder: Path) -> Record:
    if composed.config.resume and files.is_finished(folder):
        record = files.read_record(folder)
        if record.metrics.status == "ok":
            verify(folder / files.MODEL)
        remove_checkpoints(folder)
        return record

    from nnfit.pipeline.single import train_one  # after the quick check of the config

    return train_one(composed, folder).record
