"""Running a function as a Hydra app, through the parts of Hydra that it keeps private."""

import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.utils import JobReturn, JobStatus, run_job
from omegaconf import DictConfig, OmegaConf

from nnfit.config.composing import CONF, plain_errors
from nnfit.runs.claims import provisional


class QuietReturn(JobReturn):
    """Raises a failed job's error without Hydra's own line about it, since nnfit reports that."""

    @property  # type: ignore[misc]
    def return_value(self) -> Any:
        if self.status == JobStatus.FAILED:
            raise self._return_value
        return self._return_value


def argument_parser() -> ArgumentParser:
    with _lazy_help():
        return get_args_parser()


def _lazy_help() -> AbstractContextManager:
    """One of Hydra's help texts is a lazy object, which argparse refuses since Python 3.14."""
    return patch.object(ArgumentParser, "_check_help")


def run_app(job: Callable[[DictConfig], float], argv: list[str]) -> None:
    """Do what `@hydra.main` does with this command line, but raise its errors."""
    # Hydra composes the whole config once more, only to see whether it sets hydra.mode.
    places = " ".join(argv[1:]) + (CONF / "config.yaml").read_text(encoding="utf-8")
    may_set_mode = re.search(r"--config-\w+=|experiment=|\bmode[=:]|searchpath", places)
    with (
        nullcontext() if may_set_mode else patch.object(Hydra, "get_mode", lambda *_, **__: None),
        patch.object(sys, "argv", argv),
        _lazy_help(),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        patch("hydra._internal.hydra.run_job", _run_job),
        plain_errors(),
    ):
        hydra.main(str(CONF), "config", version_base="1.3")(job)()


def _run_job(*, config: DictConfig, **options: Any) -> JobReturn:
    """Hydra makes a run's folder, and may write there, before the run can be refused. It has no
    hook that could stop it."""
    OmegaConf.update(config, "hydra.output_subdir", None)
    with provisional(Path(config.hydra.run.dir), "hydra.run.dir"):
        return QuietReturn(**vars(run_job(config=config, **options)))
