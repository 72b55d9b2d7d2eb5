"""leaderboard.csv: a row per job, best first."""

import csv
import io
from pathlib import Path
from typing import Any

from nnfit.record import Entry, Scores
from nnfit.reports.scores import SPLITS
from nnfit.reports.standings import Standings
from nnfit.reports.text import as_text, is_finite
from nnfit.runs.files import write
from nnfit.runs.folder import LEADERBOARD


def write_leaderboard(standings: Standings, folder: Path) -> None:
    scores = [_scores(entry) for entry in standings.entries]
    names = list(dict.fromkeys(name for row in scores for name in row))
    text = io.StringIO()
    writer = csv.writer(text)
    header = ["job", "status", *standings.keys, *names, "parameters", "findings", "error"]
    writer.writerow(map(as_text, header))
    for entry, row in zip(standings.entries, scores, strict=True):
        metrics = entry.metrics
        writer.writerow(
            [
                entry.job,
                metrics.status,
                *(as_text(entry.settings.get(key, "")) for key in standings.keys),
                *map(row.get, names),
                metrics.parameters or None,
                " ".join(finding.kind for finding in metrics.findings),
                as_text(metrics.error or ""),
            ]
        )
    write(folder / LEADERBOARD, text.getvalue())


def _scores(entry: Entry) -> dict[str, float]:
    tree = {split: getattr(entry.metrics, split) for split in SPLITS}
    return _flatten(tree | {"baseline": entry.metrics.baseline})


def _flatten(tree: Scores, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}_")
        elif is_finite(value):
            flat[prefix + key] = value
    return flat
