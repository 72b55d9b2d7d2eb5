"""`nnfit train`: a Hydra app, with its errors put plainly."""

import os
import re
import sys
from contextlib import chdir, nullcontext
from pathlib import Path
from unittest.mock import patch

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from nnfit.cli import COMMANDS, EXPECTED, complain
from nnfit.cli.arguments import CommandLine
from nnfit.cli.resuming import resumption
from nnfit.config.app import run_app
from nnfit.config.composing import Composed
from nnfit.engines.ddp.launcher import launched
from nnfit.errors import RunFailed
from nnfit.record import Record
from nnfit.reports.terminal import run_summary
from nnfit.runs import folder as files
from nnfit.runs.claims import remove_checkpoints
from nnfit.runs.files import verify


def train(arguments: list[str]) -> int:
    if place := launched():
        from nnfit.engines.ddp import team

        team.join(place)
        if place.rank:
            return team.follow()
    line = resumption(CommandLine.parse(arguments))
    _note_unused_place(line)
    try:
        if "shell_completion" in line.flags:
            _complete(line)
        else:
            run_app(_job, ["nnfit train", *line.for_hydra()])
    except (_Ended, SystemExit) as ended:
        return int(ended.args[0] or 0) if ended.args else 0
    return 0


class _Ended(Exception):
    """Holds an exit code. Unlike `SystemExit`, it lets Hydra tell its callbacks of a job's end."""


def _complete(line: CommandLine) -> None:
    """Hydra's tab completion, which takes everything after the program's name for settings."""
    program = sys.argv[0] if sys.argv[0].endswith("train.py") else "nnfit"
    typed = os.environ.get("COMP_LINE", "")
    if program == "nnfit" and (words := re.fullmatch(r"\s*\S+\s+(\S*)(\s.*)?", typed)):
        if words[1] != "train" or not words[2]:
            return print(*([] if words[2] else COMMANDS), sep="\n")
        typed = f"nnfit{words[2]}"
    with patch.dict(os.environ, COMP_LINE=typed):
        run_app(_job, [program, *line.for_hydra()])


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


def _job(config: DictConfig) -> float:
    """Train one config. Returns its held-out loss, for sweepers that search."""
    hydra_config = HydraConfig.get()
    # With hydra.job.chdir only training goes on in the run's folder, which must supply no modules.
    with chdir(hydra_config.runtime.cwd) if hydra_config.job.chdir else nullcontext():
        return _reported(config, hydra_config)


def _reported(config: DictConfig, hydra_config: HydraConf) -> float:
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
        raise _Ended(code) from None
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
