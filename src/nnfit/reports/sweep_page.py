"""A sweep's report.html."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from nnfit.errors import UserError
from nnfit.record import Entry, History
from nnfit.reports.charts import Mark, band, plot
from nnfit.reports.pages import Panel, write_page
from nnfit.reports.palette import BLUE, ORANGE, SERIES
from nnfit.reports.scales import Axis
from nnfit.reports.scores import SPLITS
from nnfit.reports.standings import Group, Standings, baseline_of, loss_of, mishaps
from nnfit.reports.text import clipped, is_finite, number
from nnfit.runs.folder import read_record

MAX_ROWS = 1000  # a browser crawls on more, and leaderboard.csv has them all
MAX_VALUES = 12
MAX_CURVES = 4
MAX_SEEDS = 32

Cell = str | int | float | None


class Board(NamedTuple):
    """A sortable table. Each cell is its text and, for a number, the value that sorts it."""

    header: list[str]
    rows: list[list[tuple[str, float | None]]]
    total: int


def write_sweep_report(standings: Standings, folder: Path) -> None:
    keys = standings.settings
    write_page(
        folder,
        "sweep.html",
        title=standings.tally,
        standings=standings,
        settings=_settings_board(standings, keys),
        jobs=_jobs_board(standings),
        sections={
            "The effect of each key": list(_effects(standings, keys or standings.keys)),
            "The leaders in training": list(_curves(standings, folder)),
        },
    )


def _settings_board(standings: Standings, keys: list[str]) -> Board:
    rows: list[list[Cell]] = [
        [
            place,
            *(group.settings.get(key, "") for key in keys),
            group.mean,
            group.spread,
            len(group.entries),
            group.remarks,
        ]
        for place, group in enumerate(standings.groups[:MAX_ROWS], start=1)
    ]
    header = ["#", *keys, standings.measure, "sd", "seeds", "findings"]
    return Board(header, [list(map(_cell, row)) for row in rows], len(standings.groups))


def _jobs_board(standings: Standings) -> Board:
    splits = list(dict.fromkeys([standings.split, "train"]))
    rows: list[list[Cell]] = [
        [
            entry.job,
            entry.metrics.status,
            *(entry.settings.get(key, "") for key in standings.keys),
            *(loss_of(entry, split) for split in splits),
            baseline_of(entry, standings.split),
            entry.metrics.error or ", ".join(finding.kind for finding in entry.metrics.findings),
        ]
        for entry in standings.entries[:MAX_ROWS]
    ]
    header = ["job", "status", *standings.keys, *map(SPLITS.__getitem__, splits)]
    header += ["baseline", "findings"]
    return Board(header, [list(map(_cell, row)) for row in rows], len(standings.entries))


def _cell(value: Cell) -> tuple[str, float | None]:
    if isinstance(value, str):
        return value, _as_number(value)
    if isinstance(value, int):
        return str(value), value
    return number(value), value if is_finite(value) else math.nan


def _as_number(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    return None


def _effects(standings: Standings, keys: list[str]) -> Iterator[Panel]:
    if standings.leader is None:
        return
    for key in keys:
        jobs: dict[str, list[Entry]] = {value: [] for value in standings.values(key)}
        for entry in standings.entries:
            if key in entry.settings:
                jobs[entry.settings[key]].append(entry)
        if len(jobs) > 1:
            yield _effect(key, jobs, standings)


def _effect(key: str, jobs: dict[str, list[Entry]], standings: Standings) -> Panel:
    # A job with no score counts as the worst, so a value that mostly diverges has no median.
    losses = {value: [loss_of(job, standings.split) for job in jobs[value]] for value in jobs}
    medians = {value: median(losses[value]) for value in jobs}
    numbers = {value: n for value in jobs if (n := _as_number(value)) is not None}
    is_numeric = len(numbers) == len(jobs)
    error = Axis(standings.measure, log=True)

    if is_numeric and len(jobs) > MAX_VALUES:
        x, y = zip(*((numbers[v], loss) for v in jobs for loss in losses[v]), strict=True)
        chart = plot([Mark("specks", x, y, BLUE, "a job")], Axis(key, log=True), error)
        return Panel(key, ", ".join(mishaps(standings.entries)), chart)

    values = sorted(jobs, key=(numbers if is_numeric else medians).__getitem__)[:MAX_VALUES]
    x, y = zip(*((loss, row) for row, v in enumerate(values) for loss in losses[v]), strict=True)
    marks = [
        Mark("specks", x, y, BLUE, "a job"),
        Mark("dots", [medians[value] for value in values], range(len(values)), ORANGE, "median"),
    ]
    said = [f"The best {MAX_VALUES} of {len(jobs):,} values."] if len(jobs) > MAX_VALUES else []
    said += [
        f"With {clipped(v, 30)}, {' and '.join(m)}." for v in values if (m := mishaps(jobs[v]))
    ]
    return Panel(key, " ".join(said), plot(marks, error, Axis(names=values)))


def _curves(standings: Standings, folder: Path) -> Iterator[Panel]:
    leaders = [(group, _histories(group, folder)) for group in standings.groups[:MAX_CURVES]]
    for split in dict.fromkeys([standings.split, "train"]):
        bands, lines = [], []
        for (group, histories), color in zip(leaders, SERIES, strict=False):
            if losses := _by_epoch(histories, f"loss/{split}"):
                epochs, seeds = list(losses), list(losses.values())
                bands.append(band(epochs, list(map(min, seeds)), list(map(max, seeds)), color))
                lines.append(Mark("line", epochs, list(map(median, seeds)), color, group.label))
        if lines:
            chart = plot(bands + lines, Axis("epoch", log=True), Axis("loss", log=True))
            caption = f"The median of up to {MAX_SEEDS} seeds, in a band from lowest to highest."
            yield Panel(f"{SPLITS[split].capitalize()} loss", caption, chart, is_wide=True)


def _histories(group: Group, folder: Path) -> list[History]:
    # By job number: taking the best seeds would flatter the group.
    jobs = sorted(entry.job for entry in group.entries if entry.metrics.status == "ok")
    histories = []
    for job in jobs[:MAX_SEEDS]:
        with suppress(UserError):  # a deleted job costs its curve, not the report
            histories.append(read_record(folder / str(job)).history)
    return histories


def _by_epoch(histories: list[History], tag: str) -> dict[float, list[float]]:
    """Every seed's value, at the epochs that all of them recorded."""
    values: dict[float, list[float]] = defaultdict(list)
    for history in histories:
        for epoch, value in zip(history.epochs, history.curves.get(tag, []), strict=False):
            if math.isfinite(value):
                values[epoch].append(value)
    return {epoch: seeds for epoch, seeds in values.items() if len(seeds) == len(histories)}
