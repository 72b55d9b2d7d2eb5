"""What a model learns from its held-out predictions, and what a report shows of predictions."""

import math

import torch
from torch import Tensor

from nnfit import config
from nnfit.data.folds import Split, spread
from nnfit.evaluation.crossfit import Parts
from nnfit.evaluation.decisions import Threshold, fit_threshold, is_stated, rarest, sought
from nnfit.evaluation.drift import Claim, TargetErrors
from nnfit.evaluation.intervals import fit_interval
from nnfit.evaluation.temperature import fit_temperature
from nnfit.inference.model import Model
from nnfit.objectives.ranking import Ranking
from nnfit.objectives.scores import Answers, confusion_matrix, covered, mean
from nnfit.record import Bin, Detection, Outcome

PLOTTED = 1_000  # rows
CORNERS = 100  # of a curve
FEWEST_IN_A_BIN = 10
NO_GOAL = config.ThresholdConfig()


def calibrate_(
    model: Model, split: Split, held_out: Tensor | None, goal: config.ThresholdConfig = NO_GOAL
) -> Answers | None:
    """Give `model` its temperature, intervals, thresholds and claim, from held-out predictions.

    The answers for those rows are cross-fitted: no row's target shaped its own bounds or choice.
    """
    rows, spec = split.kept.dataset.rows, model.spec
    labels = [sought(goal, *pair) for pair in zip(spec.targets, rows.targets.T, strict=True)]
    model.thresholds = [None if label is None else Threshold(label) for label in labels]
    if held_out is None:
        return None
    stops_early = spec.inputs.is_light and not spec.inputs.is_pretrained  # as tables do instead
    if not stops_early and any(target.classes for target in spec.targets):
        model.temperature, held_out = fit_temperature(held_out, split)
    held, held_out = split.held_out, model.signed(held_out)
    targets, weights = rows.targets[held], None if rows.weights is None else rows.weights[held]
    parts = Parts.of(split.units, weights)
    # Pixels, words and ids are integers, and no one of them says how large an error will be.
    inputs = rows.inputs[held] if rows.inputs[held[:1]].is_floating_point() else None
    lower, upper = torch.full((2, *held_out.shape), math.nan, dtype=torch.float64)
    choice = model.choices(held_out)
    for index, (target, at) in enumerate(zip(spec.targets, spec.slices, strict=True)):
        if not target.classes:
            is_positive = bool(rows.targets[:, index].min() >= 0)
            model.intervals[str(index)], lower[:, at.start], upper[:, at.start] = fit_interval(
                held_out[:, at.start], targets[:, index], inputs, parts, is_positive
            )
        elif is_stated(goal) and (label := labels[index]) is not None:
            model.thresholds[index], choice[:, index] = fit_threshold(
                held_out[:, at], targets[:, index], target, label, goal, parts
            )
    answers = Answers(held_out, lower, upper, choice, torch.zeros(len(held), dtype=torch.bool))
    scores = model.score(answers, targets, weights)
    if math.isfinite(scores["loss"]):  # JSON has no other numbers
        model.claim = Claim(scores, TargetErrors.of(answers, targets, spec, parts.sample))
    return answers


def outcomes(
    model: Model, answers: Answers, targets: Tensor, weights: Tensor | None = None
) -> list[Outcome]:
    """For each target, what a report draws of `answers`."""
    found = []
    for index, (target, at) in enumerate(zip(model.spec.targets, model.spec.slices, strict=True)):
        actual, values = targets[:, index], answers.prediction[:, at]
        if target.classes:
            choices = answers.choice[:, index]
            counts = confusion_matrix(choices, actual, target.width)
            detection = _detection(values, choices, actual, weights, model.thresholds[index])
            found.append(Outcome([], [], counts.tolist(), detection=detection))
        else:
            inside = covered(answers, at.start, actual)
            fifths = (
                []
                if inside is None
                else _bins(values[:, 0], inside, weights, torch.ones_like(actual), 5)
            )
            shown = (spread(each, PLOTTED).tolist() for each in (actual, values[:, 0]))
            found.append(Outcome(next(shown), next(shown), [], coverage=fifths))
    return found


def _detection(
    probabilities: Tensor,
    choices: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    threshold: Threshold | None,
) -> Detection | None:
    """The curves of the class that is looked for, or else of the rarest."""
    counts = labels.long().bincount(weights, minlength=probabilities.shape[1]).double()
    label = threshold.label if threshold else rarest(counts)
    if not 0 < counts[label] < counts.sum():
        return None
    own = probabilities[:, label]
    ranking = Ranking.of(own, labels == label, weights)
    # Corners are evenly spaced along the ROC curve, and so are not all spent on the commoner rows.
    along = (ranking.recall + ranking.alarm_rate) / 2
    corners = torch.searchsorted(along, torch.linspace(0, 1, CORNERS).double()).unique()
    (quiet, alarms), (misses, hits) = confusion_matrix(
        (choices == label).long(), labels == label, 2, weights
    ).tolist()
    return Detection(
        label=label,
        share=float(counts[label] / counts.sum()),
        threshold=threshold.probability if threshold else None,
        chosen=(
            hits / (hits + misses),
            hits / (hits + alarms or math.nan),
            alarms / (alarms + quiet),
        ),
        recall=ranking.recall[corners].tolist(),
        precision=ranking.precision[corners].tolist(),
        alarm_rate=ranking.alarm_rate[corners].tolist(),
        # Groups of equal size would put nearly all of a rare class in one.
        reliability=_bins(own, labels == label, weights, own + own.mean(), 10),
    )


def _bins(
    keys: Tensor, hits: Tensor, weights: Tensor | None, sizes: Tensor, count: int
) -> list[Bin]:
    """The share of `hits` in up to `count` groups of equal total `sizes`, by rising `keys`."""
    rows = keys.argsort(stable=True)
    rows = rows if weights is None else rows[weights[rows] > 0]
    if (count := min(count, len(rows) // FEWEST_IN_A_BIN)) < 2:
        return []
    along, values = sizes[rows].cumsum(dim=0), torch.stack([keys, hits])
    cuts = torch.searchsorted(along, along[-1] * torch.arange(1, count) / count, right=True)
    bins = []
    for group in filter(len, rows.tensor_split(cuts)):
        key, share = mean(values[:, group], None if weights is None else weights[group]).tolist()
        bins.append(Bin(key, share, len(group)))
    return bins
