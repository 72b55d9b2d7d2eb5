"""A run's errors beside its baseline's, as the terminal and the page both show them."""

from dataclasses import dataclass
from itertools import product

from nnfit.record import Record, Scores, scores_of
from nnfit.reports.text import number
from nnfit.spec import Target

SPLITS = {"train": "training", "val": "held-out", "test": "test"}
QUANTITY = {"mse": "MSE", "rmse": "RMSE"}
CLASSES = {"accuracy": "accuracy", "log_loss": "log loss"}


@dataclass(frozen=True)
class ScoreTable:
    target: Target
    columns: list[tuple[str, str]]  # as in ("held-out", "RMSE")
    rows: list[tuple[str, list[str]]]  # the network's cells, then the baseline's


def score_tables(record: Record) -> list[ScoreTable]:
    """One table per target, or none if the run diverged."""
    metrics, targets = record.metrics, record.spec.targets
    if not metrics.train:
        return []
    network = {split: scores for split in SPLITS if (scores := getattr(metrics, split))}
    models = [("network", network), (record.baseline_name, metrics.baseline)]

    def cells(model: dict[str, Scores], target: Target) -> list[str]:
        scores = [scores_of(model.get(split, {}), record.spec, target) for split in network]
        return [number(each.get(key)) for each in scores for key in _measures(target)]

    return [
        ScoreTable(
            target,
            columns=list(product(map(SPLITS.__getitem__, network), _measures(target).values())),
            rows=[(name, cells(model, target)) for name, model in models if model],
        )
        for target in targets
    ]


def judged_rows(record: Record) -> str:
    """The rows that `record.outcomes` come from."""
    return "held-out rows" if record.metrics.val else "training rows"


def _measures(target: Target) -> dict[str, str]:
    return CLASSES if target.classes else QUANTITY
