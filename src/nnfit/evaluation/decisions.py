"""Which class to predict: the likeliest, or by a threshold that is chosen on held-out rows.

A threshold leaves the probabilities as they are, where class weights would bend them.
"""

import math

import torch
from msgspec import Struct
from torch import Tensor

from nnfit import config
from nnfit.data.folds import Split
from nnfit.errors import UserError
from nnfit.evaluation.crossfit import Parts
from nnfit.objectives.ranking import Ranking
from nnfit.objectives.scores import positive_class
from nnfit.spec import Target


class Threshold(Struct, frozen=True):
    label: int  # the index of the class that is looked for
    probability: float | None = None  # from which it is predicted; none: when it is the likeliest
    note: str = ""  # how that was chosen


def choose(probabilities: Tensor, threshold: Threshold | None) -> Tensor:
    """(B, classes) -> (B,): the index of the class to predict."""
    if threshold is None or threshold.probability is None:
        return probabilities.argmax(dim=1)
    least = torch.tensor(threshold.probability, dtype=torch.float64)
    return _above(probabilities, threshold.label, least)


def check(goal: config.ThresholdConfig, split: Split) -> None:
    """Refuse, before training, a goal that these rows cannot be used for."""
    dataset = split.kept.dataset
    if goal == config.ThresholdConfig():
        return
    if not (classes := [label for target in dataset.targets for label in target.classes]):
        raise UserError("A threshold decides between classes, and the target is a quantity.")
    labels = [
        sought(goal, *pair) for pair in zip(dataset.targets, dataset.rows.targets.T, strict=True)
    ]
    if goal.label is not None and all(_named(goal, target) is None for target in dataset.targets):
        raise UserError(
            f"threshold.label={goal.label} is not a class. Choose from: {', '.join(classes[:30])}."
        )
    if is_stated(goal) and not split.folds:
        raise UserError("A threshold is chosen on held-out rows, and validation=none has none.")
    for target, label, actual in zip(dataset.targets, labels, dataset.rows.targets.T, strict=True):
        if is_stated(goal) and label is not None and label not in actual[split.held_out]:
            raise UserError(
                f"No held-out row is of the class {target.classes[label]}, so its threshold cannot "
                "be chosen. Add validation=kfold."
            )


def is_stated(goal: config.ThresholdConfig) -> bool:
    return bool(goal.recall or goal.precision or goal.cost)


def sought(goal: config.ThresholdConfig, target: Target, labels: Tensor) -> int | None:
    """The class that is looked for. Of more than two, there is one only if the user wants one."""
    if (named := _named(goal, target)) is not None:
        return named
    if len(target.classes) > 2 and is_stated(goal):
        return rarest(labels.long().bincount())
    return positive_class(labels, len(target.classes))


def rarest(counts: Tensor) -> int:
    """Of the classes that have any rows."""
    return int(counts.double().where(counts > 0, math.inf).argmin())


def fit_threshold(
    probabilities: Tensor,
    labels: Tensor,
    target: Target,
    label: int,
    goal: config.ThresholdConfig,
    parts: Parts,
) -> tuple[Threshold, Tensor]:
    """The threshold that meets `goal`, and each row's class by the other parts' threshold."""
    own, is_class = probabilities[:, label], labels == label
    rankings = [Ranking.of(own, is_class, weights) for weights in parts.weights]
    is_met = True
    if goal.recall:
        aim = f"a recall of {goal.recall:g}"
        least = own.new_tensor([_for_recall(ranking, goal.recall) for ranking in rankings])
    elif goal.precision:
        aim = f"a precision of {goal.precision:g}"
        least = own.new_tensor([_for_precision(ranking, goal.precision) for ranking in rankings])
        is_met = bool(_cautious_precision(rankings[-1]).max() >= goal.precision)
    else:
        assert goal.cost
        aim = f"a miss that costs {goal.cost:g} false alarms"
        least = _for_cost(rankings, own, is_class, goal.cost, parts)
    note = (
        f"The class {target.classes[label]} is predicted from a probability of {least[-1]:.3g}, "
        f"chosen for {aim}{'' if is_met else ', which no threshold reached on held-out rows'}."
    )
    return Threshold(label, float(least[-1]), note), _above(
        probabilities, label, least[parts.parts]
    )


def _for_recall(ranking: Ranking, recall: float) -> float:
    """The highest threshold that is enough, counting the next row of the class as a miss."""
    enough = ranking.hits >= (recall * (ranking.hits[-1] + 1)).clamp(max=ranking.hits[-1]) - 1e-9
    return float(ranking.thresholds[enough][0])


def _for_precision(ranking: Ranking, precision: float) -> float:
    """The lowest threshold that is precise enough, or else the most precise one."""
    reached = _cautious_precision(ranking)
    return float(ranking.thresholds[reached >= min(precision, float(reached.max()))][-1])


def _cautious_precision(ranking: Ranking) -> Tensor:
    """Counting the next row that is predicted as a false alarm."""
    return ranking.hits / (ranking.hits + ranking.alarms + 1)


def _for_cost(
    rankings: list[Ranking], own: Tensor, is_class: Tensor, cost: float, parts: Parts
) -> Tensor:
    """The best for calibrated probabilities, unless the held-out rows prove another cheaper."""
    cheapest = torch.stack([r.thresholds[(r.alarms - cost * r.hits).argmin()] for r in rankings])
    calibrated = torch.full_like(cheapest, 1 / (1 + cost))
    stakes = torch.where(is_class, cost, 1.0)
    costs = [stakes * ((own >= least[parts.parts]) != is_class) for least in (calibrated, cheapest)]
    return cheapest if parts.sample.proves(costs[0] - costs[1]) else calibrated


def _above(probabilities: Tensor, label: int, least: Tensor) -> Tensor:
    """`label` where its probability is at least `least`, and otherwise the likeliest other."""
    is_label = torch.arange(probabilities.shape[1]) == label
    other = probabilities.masked_fill(is_label, -1).argmax(dim=1)
    return other.masked_fill(probabilities[:, label] >= least, label)


def _named(goal: config.ThresholdConfig, target: Target) -> int | None:
    """Hydra reads `true` and `1.0` as values, whichever way the table spells them."""
    if goal.label is None:
        return None
    for index, (text, value) in enumerate(zip(target.classes, target.labels, strict=True)):
        if goal.label in (text, value) or str(goal.label) == text:
            return index
    folded = [text.lower() for text in target.classes]
    return folded.index(str(goal.label).lower()) if str(goal.label).lower() in folded else None
