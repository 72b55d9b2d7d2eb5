"""Weighs all of a run's scores into its verdict, and into the findings that no curve shows."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.evaluation.autocorrelation import residuals, shared_in_time
from nnfit.evaluation.gain import is_clearly_lower
from nnfit.evaluation.problem import Problem
from nnfit.evaluation.verdict import FEW_ROWS, Comparison, contradiction, measure_of
from nnfit.objectives.scores import average_prediction, row_losses
from nnfit.record import Finding, Gain, Metrics

BLOCKS = 100  # of held-out rows, whose losses a record keeps
COVERAGE = 0.9

Predictions = dict[str, Tensor]  # under "train", "val" and "test", where there are such rows


class Judgement(NamedTuple):
    verdict: str  # a sentence a line, the weightiest first
    gain: Gain | None
    findings: list[Finding]
    losses: list[float]


def judge(
    problem: Problem, metrics: Metrics, predicted: Predictions, start: Predictions, lr: float
) -> Judgement:
    """`start` is from the model that the run started from, if any, and `lr` is the run's rate."""
    name, spec = problem.baseline.name, problem.dataset.spec
    held_out, test = (_compared(problem, rows, predicted) for rows in ("val", "test"))
    findings, said, decisive = [], [], held_out or test
    if held_out and test:
        doubts = contradiction(held_out, test, name, spec), _poor_coverage(problem, metrics)
        if any(doubts):
            findings.append(Finding("test_mismatch", None, " ".join(filter(None, doubts)), []))
            said, decisive = ["The test file contradicts the held-out rows."], test
    if decisive is None:
        said.append(f"No rows were held out, so nothing says whether the network beats the {name}.")
    else:
        said.append(decisive.in_words(name, spec))
    if held_out and decisive is held_out:
        said += _reach(problem)
    if held_out and (drift := _drift(problem, predicted["val"])):
        findings.append(drift)
        said.append("The errors drift, so expect larger ones further ahead.")
    if start and (setback := _setback(problem, predicted, start, lr)):
        findings.append(setback)
        said.append("Training made the starting model worse.")
    losses = _by_block(held_out) if held_out else []
    return Judgement("\n".join(said), decisive.gain if decisive else None, findings, losses)


def _compared(problem: Problem, rows: str, predicted: Predictions) -> Comparison | None:
    if rows not in predicted:
        return None
    scored, spec = problem.scored[rows], problem.dataset.spec
    if rows == "val":
        average, units = problem.baseline.average, problem.split.units
    else:
        trained_on = problem.dataset.rows.targets[problem.split.kept.train]
        mean = average_prediction(trained_on, spec, prior=0.5)
        average, units = mean.expand(len(scored.targets), -1), None
    ours, simple, plain = (
        row_losses(each, scored.targets, spec)
        for each in (predicted[rows], problem.baseline_predictions[rows], average)
    )
    words = "held-out" if rows == "val" else rows
    return Comparison(words, ours, simple, plain, units, scored.weights)


def _reach(problem: Problem) -> list[str]:
    """For which rows the held-out score speaks, and how firmly."""
    split = problem.split
    said = [f"The score is for new rows {split.scope or 'like those trained on'}."]
    count = len(split.units.unique() if split.times is None else split.held_out)
    if len(split.folds) == 1 and count < FEW_ROWS:
        said.append(f"It rests on only {count} independent rows, too few to judge by.")
    if problem.doubt:
        said.append(problem.doubt)
    return said


def _poor_coverage(problem: Problem, metrics: Metrics) -> str | None:
    assert metrics.test
    # The interval's own width owes something to chance, as well as the test rows' errors.
    counts = len(problem.scored["test"].targets), len(problem.split.units.unique())
    chance = 3 * math.sqrt(COVERAGE * (1 - COVERAGE) * sum(1 / count for count in counts))
    each = [metrics.test, *(one for one in metrics.test.values() if isinstance(one, dict))]
    lowest = min(scores.get("coverage", 1.0) for scores in each)
    if lowest < COVERAGE - max(chance, 0.1):
        return f"The {COVERAGE:.0%} interval holds only {lowest:.0%} of the test rows."
    return None


def _drift(problem: Problem, predictions: Tensor) -> Finding | None:
    if (times := problem.split.times) is None:
        return None
    errors = residuals(predictions, problem.scored["val"].targets, problem.dataset.spec)
    if not (correlation := shared_in_time(errors, times)):
        return None
    text = (
        f"Held-out errors follow those of the rows before them, with a correlation of "
        f"{correlation:.2f}, so something that is not an input changes over time. The score and "
        "the interval hold only shortly after the last training row. Check later rows with "
        "nnfit evaluate."
    )
    return Finding("drift", None, text, [])


def _setback(
    problem: Problem, predicted: Predictions, start: Predictions, lr: float
) -> Finding | None:
    """Training rows favour any further fitting, so they count only where there are no others."""
    spec = problem.dataset.spec
    for rows in ("test", "val") if {"test", "val"} & predicted.keys() else ("train",):
        if rows in predicted:
            targets = problem.scored[rows].targets
            before, after = (row_losses(each[rows], targets, spec) for each in (start, predicted))
            units = problem.split.units if rows == "val" else None
            if after.mean() > 1.1 * before.mean() or is_clearly_lower(before, after, units):
                words = {"val": "held-out", "train": "training"}.get(rows, rows)
                text = (
                    f"On {words} rows the starting model's {measure_of(spec)} is "
                    f"{before.mean():.4g}, and this one's {after.mean():.4g}."
                )
                return Finding("worse_than_start", None, text, [f"optimizer.lr={lr / 10:.3g}"])
    return None


def _by_block(held_out: Comparison) -> list[float]:
    assert held_out.units is not None
    blocks = held_out.units.unique(return_inverse=True)[1] % BLOCKS
    weights = torch.ones_like(blocks) if held_out.weights is None else held_out.weights
    return blocks.bincount(held_out.network * weights).tolist()
