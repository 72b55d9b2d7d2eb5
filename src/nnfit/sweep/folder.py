"""A sweep's own folder: claiming it, and summing up the jobs in it."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig, OmegaConf

from nnfit.config.composing import Composed
from nnfit.errors import RunFailed, UserError
from nnfit.record import Entry, Reading
from nnfit.reports.illustration import illustrate
from nnfit.reports.leaderboard import write_leaderboard
from nnfit.reports.standings import Group, Standings, rank
from nnfit.reports.sweep_page import write_sweep_report
from nnfit.reports.terminal import sweep_summary
from nnfit.runs import folder as files
from nnfit.runs import interrupts
from nnfit.runs.claims import claimed
from nnfit.runs.events import EventLog, clear_events
from nnfit.runs.files import write

LEADERS = 3  # jobs that get their pictures without being asked


@contextmanager
def sweeping(config: DictConfig) -> Iterator[None]:
    """Hold the sweep's folder while its jobs run, and rank them afterwards."""
    if OmegaConf.to_container(config.hydra.sweep)["subdir"] != "${hydra.job.num}":  # type: ignore[index, call-overload]
        raise UserError(
            "The leaderboard finds jobs by their numbers, so hydra.sweep.subdir cannot be changed. "
            "To name them otherwise, with no leaderboard, add hydra/sweeper=basic."
        )
    folder, resuming = files.shortened(Path(config.hydra.sweep.dir)), config.resume is not None
    with claimed(folder, "resume" if resuming else "hydra.sweep.dir", resuming=resuming):
        try:
            if not resuming:
                files.write_json(folder / files.LAUNCH, _launch(config))
            if not (folder / files.SWEEP).exists():
                write(folder / files.SWEEP, OmegaConf.to_yaml(config))
            interrupts.release()
            try:
                yield
            except RunFailed:
                _conclude(folder)
                raise
            _conclude(folder)
        except KeyboardInterrupt, OSError:
            if (folder / files.LAUNCH).exists():
                print(files.resume_hint(folder, own=True), file=sys.stderr)
            raise
        except Exception:
            if not resuming and not files.job_folders(folder):  # refused, so the folder stays free
                for name in (files.LAUNCH, files.SWEEP):
                    (folder / name).unlink(missing_ok=True)
            raise


def _launch(config: DictConfig) -> files.Launch:
    hydra: Any = OmegaConf.to_container(config.hydra)
    typed = hydra["overrides"]["task"] + hydra["overrides"]["hydra"]
    placing = ("hydra.run.dir=", "hydra.sweep.dir=", "hydra.mode=", "resume=")
    overrides = [line for line in typed if not line.lstrip("+").startswith(placing)]
    return Composed({}, hydra, overrides).launch(multirun=True)


def _conclude(folder: Path) -> None:
    stacks = list((folder / files.CHECKPOINTS).glob("*.pt"))  # left by a kill after their last job
    if stacks and all(map(files.is_finished, files.job_folders(folder))):
        for stack in stacks:
            stack.unlink()
    print(sweep_summary(sum_up(folder), folder))


def sum_up(folder: Path) -> Standings:
    """Write the leaderboard, the report, the mean curves and the leaders' pictures."""
    jobs = [job for job in files.job_folders(folder) if (job / files.METRICS).exists()]
    if not jobs:
        raise UserError(f"No job of {folder} has ended. {files.resume_hint(folder)}")
    launches = [files.read_launch(job) for job in jobs]
    swept = swept_settings([launch.overrides for launch in launches])
    standings = rank(
        [
            Entry(
                int(job.name), settings, [*launch.flags, *launch.overrides], files.read_metrics(job)
            )
            for job, settings, launch in zip(jobs, swept, launches, strict=True)
        ],
        partial(_losses_by_block, folder),
    )
    write_leaderboard(standings, folder)
    write_sweep_report(standings, folder)
    for entry in standings.entries[:LEADERS]:
        if entry.metrics.status == "ok":
            illustrate(folder / str(entry.job), files.read_record(folder / str(entry.job)))
    for group in standings.groups:
        _write_mean_curves(group, folder)
    files.remove_if_empty(folder / files.CHECKPOINTS)
    return standings


def _losses_by_block(sweep: Path, entry: Entry) -> list[float]:
    return files.read_record(sweep / str(entry.job)).losses


def swept_settings(jobs: Sequence[Sequence[str]]) -> list[dict[str, str]]:
    """For each job's overrides, the values of the keys that differ among the jobs."""
    settings = [dict(line.partition("=")[::2] for line in lines) for lines in jobs]
    keys = dict.fromkeys(key for setting in settings for key in setting)
    swept = [key for key in keys if len({setting.get(key) for setting in settings}) > 1]
    return [{key.lstrip("+"): setting.get(key, "") for key in swept} for setting in settings]


def _write_mean_curves(group: Group, sweep: Path) -> None:
    """The losses of a group of seeds, as one more TensorBoard run, as far as all of them got."""
    jobs = [entry.job for entry in group.entries if entry.metrics.status == "ok"]
    if len(jobs) < 2:
        return
    histories = [files.read_record(sweep / str(job)).history for job in jobs]
    steps = min((history.steps for history in histories), key=len)
    means = {
        tag: np.mean([history.curves[tag][: len(steps)] for history in histories], axis=0)
        for tag in ("loss/train", "loss/val")
        if all(tag in history.curves for history in histories)
    }
    label = re.sub(r"[^\w.,=-]+", "_", group.label)[:120]
    folder = sweep / "mean" / f"{min(entry.job for entry in group.entries)}_{label}"
    folder.mkdir(parents=True, exist_ok=True)
    clear_events(folder)
    events = EventLog(folder)
    for index, step in enumerate(steps):
        events.reading(step, Reading({tag: curve[index] for tag, curve in means.items()}))
    events.flush()
