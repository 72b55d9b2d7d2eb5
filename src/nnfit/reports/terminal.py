"""What the terminal says when a run or a sweep ends."""

import shlex
from pathlib import Path

from nnfit.record import Finding, Record
from nnfit.reports.scores import ScoreTable, score_tables
from nnfit.reports.standings import Standings
from nnfit.reports.text import clipped, count, number, paragraph, printable, table
from nnfit.runs.folder import LEADERBOARD, REPORT

MAX_COLUMNS = 30
MAX_GROUPS = 10
MAX_FAILURES = 3
HEALTHY = "Training looks healthy: no findings."


def run_summary(record: Record, folder: Path) -> str:
    metrics = record.metrics
    return _blocks(
        _columns(record.columns),
        "\n".join(paragraph(note, "Note: ") for note in record.notes),
        *map(_scores, score_tables(record)),
        record.coefficients,
        "\n".join(map(printable, record.verdict.split("\n"))),
        *map(_finding, metrics.findings),
        paragraph(all_clear(record)) if metrics.status == "ok" and not metrics.findings else "",
        _files(folder, {"Files": folder, "Report": folder / REPORT}),
    )


def all_clear(record: Record) -> str:
    """What can be said of a run without findings, which depends on what the hooks saw."""
    history = record.history
    if not history.layers("gradients", "norm"):
        return (
            "No findings in the losses. With trainer.record=false, dead or saturated units and "
            "vanishing gradients were not checked."
        )
    if record.recipe.architecture.source and not history.layers("activations", "dead"):
        return (
            "No findings in the losses and gradients. Dead or saturated units were not checked, "
            "since the network runs no activation that nnfit knows."
        )
    return HEALTHY


def sweep_summary(standings: Standings, folder: Path) -> str:
    command = standings.command
    return _blocks(
        f"{standings.tally}.",
        _groups(standings),
        _failures(standings),
        "\n".join(map(printable, standings.verdict)),
        f"Train the {'winner' if standings.winner else 'first'} again:\n  {printable(command)}"
        if command
        else "",
        _files(folder, {"Leaderboard": folder / LEADERBOARD, "Report": folder / REPORT}),
    )


def _blocks(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def _columns(columns: list[tuple[str, str]]) -> str:
    if not columns:
        return ""
    rows = [(clipped(name, 40), taken) for name, taken in columns[:MAX_COLUMNS]]
    if len(columns) > MAX_COLUMNS:
        rows.append((f"and {len(columns) - MAX_COLUMNS:,} more", "see the report"))
    return table([("column", "taken as"), *rows], "<<")


def _scores(scores: ScoreTable) -> str:
    header = [f"{split} {measure}" for split, measure in scores.columns]
    rows = [[name, *cells] for name, cells in scores.rows]
    text = table([[clipped(scores.target.name, 30), *header], *rows], "<" + ">" * len(header))
    return "\n".join([text, *map(paragraph, scores.remarks)])


def _finding(finding: Finding) -> str:
    place = f" in {finding.layer}" if finding.layer else ""
    lines = [printable(f"Finding: {finding.kind}{place}"), paragraph(finding.evidence, "  ")]
    if finding.overrides:
        lines.append(f"  Try adding: {printable(shlex.join(finding.overrides))}")
    return "\n".join(lines)


def _groups(standings: Standings) -> str:
    if not standings.groups:
        return ""
    keys = standings.settings
    rows = [["#", *keys, standings.measure, "sd", "seeds", "findings"]]
    for place, group in enumerate(standings.groups[:MAX_GROUPS], start=1):
        settings = [clipped(group.settings.get(key, ""), 30) for key in keys]
        scores = [number(group.mean), number(group.spread, 3), str(len(group.entries))]
        rows.append([str(place), *settings, *scores, group.remarks])
    text = table(rows, ">" + "<" * len(keys) + ">>><")
    hidden = len(standings.groups) - MAX_GROUPS
    return f"{text}\nand {count(hidden, 'more setting')}" if hidden > 0 else text


def _failures(standings: Standings) -> str:
    """Each cause once, with the first job that it stopped."""
    causes: dict[str, int] = {}
    for entry in standings.entries:
        if entry.metrics.status == "failed" and entry.metrics.error:
            causes.setdefault(entry.metrics.error, entry.job)
    shown = list(causes.items())[:MAX_FAILURES]
    return "\n".join(paragraph(error, f"Job {job} failed: ") for error, job in shown)


def _files(folder: Path, paths: dict[str, Path]) -> str:
    rows = [(f"{name}:", str(path)) for name, path in paths.items()]
    return table([*rows, ("Curves:", shlex.join(["tensorboard", "--logdir", str(folder)]))], "<<")
