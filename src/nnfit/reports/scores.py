"""A run's errors beside its baseline's, as the terminal and the page both show them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from nnfit.record import Record, Scores, scores_of
from nnfit.reports.text import clipped, number
from nnfit.spec import Target

SPLITS = {"train": "training", "val": "held-out", "test": "test"}
QUANTITY = {"mse": "MSE", "rmse": "RMSE"}
CLASSES = {"accuracy": "accuracy", "log_loss": "log loss"}
REMARKS = {
    "coverage": "the 90% intervals hold {:.1%}",
    "majority_rate": "majority rate {:.3f}",
    "auc": "AUC {:.3f}",
    "average_precision": "average precision {:.3f}",
    "precision": "precision {:.3f}",
    "recall": "recall {:.3f}",
}


@dataclass(frozen=True)
class ScoreTable:
    target: Target
    columns: list[tuple[str, str]]  # as in ("held-out", "RMSE")
    rows: list[tuple[str, list[str]]]  # the network's cells, then the baseline's
    remarks: list[str]  # the scores that the columns have no room for, a line for each split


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
            remarks=list(_remarks(record, target)),
        )
        for target in targets
    ]


def judged_rows(record: Record) -> str:
    """The rows that `record.outcomes` come from."""
    return "held-out rows" if record.metrics.val else "training rows"


def _remarks(record: Record, target: Target) -> Iterator[str]:
    outcome = dict(zip(record.spec.targets, record.outcomes, strict=False)).get(target)
    for split in ("val", "test"):
        scores = scores_of(getattr(record.metrics, split) or {}, record.spec, target)
        said = [
            form.format(scores[key]) for key, form in REMARKS.items() if scores.get(key) is not None
        ]
        if "recall" in scores and outcome and outcome.detection:
            name = clipped(target.classes[outcome.detection.label], 30)
            said[1] = f"and for the class {name}: {said[1]}"
        if said:
            yield f"On {SPLITS[split]} rows: {', '.join(said)}."


def _measures(target: Target) -> dict[str, str]:
    return CLASSES if target.classes else QUANTITY
