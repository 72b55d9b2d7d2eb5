"""Gathers a run's evidence for the diagnosis. What depends on the rows alone is found once."""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.config import Config, ThresholdConfig
from nnfit.data.folds import spread
from nnfit.diagnostics.evidence import Errors, Evidence, Magnitude, Rarity
from nnfit.diagnostics.findings import diagnose
from nnfit.diagnostics.remedies import Remedies, firm_decay
from nnfit.diagnostics.wiring import slips
from nnfit.evaluation.problem import Problem
from nnfit.evaluation.smoother import smooth
from nnfit.objectives.scores import average_prediction, score
from nnfit.recipe import Recipe
from nnfit.record import Finding, Record, Scores
from nnfit.spec import Spec

# Networks that bend their inputs whatever the activation.
NON_LINEAR = ("embedded", "recommender")


class Measure(NamedTuple):
    name: str
    key: str

    def of(self, scores: Scores) -> float:
        return 1 - scores[self.key] if self.key.endswith("accuracy") else scores[self.key]


class Course(NamedTuple):
    """How the training that the record follows went."""

    diverged_at: int | None
    kept_step: int | None  # if not the last
    blended: bool


def findings_for(problem: Problem, config: Config, course: Course, record: Record) -> list[Finding]:
    if found := slips(
        record.recipe.architecture, problem.split.kept
    ):  # all else follows from these
        return [Finding(slip.kind, slip.layer, slip.evidence, []) for slip in found]
    run = Evidence(
        record.history,
        course.diverged_at,
        course.kept_step,
        errors=_errors(problem, record) if course.diverged_at is None else None,
        scales=_scales(problem, config.data.standardize),
        linear_layers=_linear_layers(record),
        restraint=_restraint(record.recipe),
        rarity=_rarity(record) if config.threshold == ThresholdConfig() else None,
        blended=course.blended,
    )
    remedies = Remedies(run, record.recipe, record.spec.inputs, config)
    return [Finding(*fault, remedies.overrides(fault.kind)) for fault in diagnose(run)]


def _measure(record: Record) -> Measure:
    """The score nearest to what was trained for. Weighting rows, as focal loss does too, bends the
    probabilities on purpose, so their log loss would not be a fair judge."""
    loss, (target, *others) = record.recipe.loss, record.spec.targets
    if others:
        return Measure("loss", "loss")
    if not target.classes:
        return Measure("MSE", "mse") if loss.name == "mse" else Measure("MAE", "mae")
    if loss.class_weights:
        return Measure("balanced error rate", "balanced_accuracy")
    if loss.name == "focal":
        return Measure("error rate", "accuracy")
    return Measure("log loss", "log_loss")


def _errors(problem: Problem, record: Record) -> Errors:
    metrics, measure = record.metrics, _measure(record)
    line = {rows: measure.of(scores) for rows, scores in metrics.baseline.items()}
    average = measure.of(_average_scores(problem))
    held_out_rows = len(problem.split.held_out) if problem.split.folds else 0
    trials = [(record.baseline_name, line["val"], held_out_rows)] if held_out_rows else []
    if smoothed := smoother_scores(problem):
        # As a share of the average's error on the same sample, which cancels most of its luck.
        left, whole = measure.of(smoothed[0]), measure.of(smoothed[1])
        trials.append(("kernel smoother", average * left / (whole or 1), smoothed[2]))
    trials = trials or [(record.baseline_name, line["train"], len(problem.split.kept.train))]
    # On n rows, a gain of under 16 / n is within two standard errors of none.
    reach = {name: error for name, error, rows in trials if error < average * math.exp(-16 / rows)}
    reach["average"] = average
    simplest = min(reach, key=reach.__getitem__)
    return Errors(
        measure.name,
        train=measure.of(metrics.train),
        average=average,
        line_train=line["train"],
        within_reach=reach[simplest],
        reached_by=simplest,
        line_name=record.baseline_name,
        val=measure.of(metrics.val) if metrics.val else None,
        line_val=line.get("val"),
        held_out_rows=held_out_rows,
    )


@lru_cache(maxsize=16)
def _average_scores(problem: Problem) -> Scores:
    dataset = problem.dataset
    return _of_average(
        dataset.rows.targets[spread(problem.split.kept.train, 100_000)], dataset.spec
    )


@lru_cache(maxsize=16)
def smoother_scores(problem: Problem) -> tuple[Scores, Scores, int] | None:
    """The smoother's scores on its sample, the average's, and the size of the sample."""
    # Leaving out one row at a time says nothing where rows are tied.
    if not problem.split.is_plain or (smoothed := smooth(problem.split.kept)) is None:
        return None
    targets, spec = problem.dataset.rows.targets[smoothed[0]], problem.dataset.spec
    return score(smoothed[1], targets, spec), _of_average(targets, spec), len(targets)


def _of_average(targets: Tensor, spec: Spec) -> Scores:
    return score(average_prediction(targets, spec).expand(len(targets), -1), targets, spec)


@lru_cache(maxsize=16)
def _scales(problem: Problem, standardize: bool) -> tuple[Magnitude, ...]:
    """Of whatever an override could scale."""
    fold, spec = problem.split.kept, problem.dataset.spec
    if problem.dataset.scale_targets or not spec.inputs.numbers:
        return ()
    rows = spread(fold.train, 4096)
    given = {"inputs": fold.inputs(rows, torch.float64)[:, : spec.inputs.numbers]}
    if not standardize:
        quantities = [not target.classes for target in spec.targets]
        given["targets"] = fold.targets(rows, torch.float64)[:, quantities]
    return tuple(Magnitude.of(what, values) for what, values in given.items() if values.numel())


def _linear_layers(record: Record) -> int:
    design = record.recipe.architecture
    # Text networks have a recurrent cell, or take the maximum over the words.
    bends = design.name in NON_LINEAR or record.spec.inputs.is_padded
    if bends or design.source or design.activation != "identity" or design.is_linear:
        return 0
    return len(design.widths) + 1


def _restraint(recipe: Recipe) -> str | None:
    design, optimizer = recipe.architecture, recipe.optimizer
    if optimizer.weight_decay >= 10 * firm_decay(optimizer):
        return f"A weight decay of {optimizer.weight_decay:g}"
    if design.dropout >= 0.8:
        return f"A dropout of {design.dropout:g}"
    if not design.is_linear and min(design.widths) <= 2:
        return f"A width of {min(design.widths)}"
    return None


def _rarity(record: Record) -> Rarity | None:
    """Only where a threshold could be advised."""
    labels = [n for n, target in enumerate(record.spec.targets) if target.classes]
    if len(labels) != 1 or not record.outcomes or record.recipe.loss.class_weights:
        return None
    counts = record.outcomes[labels[0]].confusion
    found = [row[index] for index, row in enumerate(counts)]
    return Rarity(record.spec.targets[labels[0]].classes, list(map(sum, counts)), found)
