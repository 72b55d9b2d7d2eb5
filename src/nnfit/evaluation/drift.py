"""Whether a model errs more on new rows than it claimed on its held-out ones.

The loss can show it, or the rows that it gets wrong. Either counts only if the change is large
enough to matter, and beyond what chance could do to the new rows and to the claim.
"""

import math
from copy import deepcopy
from typing import Self

from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor

from nnfit.evaluation.crossfit import Estimate, Sample
from nnfit.evaluation.intervals import LEVEL
from nnfit.objectives.scores import Answers, covered, row_losses
from nnfit.record import Scores, scores_of
from nnfit.spec import Spec

TOLERANCE = 1.2  # of a loss, which is a tenth of an RMSE; a bias counts if it alone adds as much
MORE_MISSES = 0.05  # of all rows
# Standard errors. Chance passes the first once in 200 tests; the second is for one test of many.
CLEAR, STARK = 2.6, 3.4


class TargetErrors(Struct, frozen=True):
    """How a model did on one target."""

    loss: Estimate  # squared error, or log loss
    misses: Estimate | None  # the share of rows outside their interval, or in the wrong class
    bias: Estimate | None = None  # prediction minus actual, for a quantity

    @classmethod
    def of(cls, answers: Answers, targets: Tensor, spec: Spec, sample: Sample) -> list[Self]:
        """For each target."""
        found = []
        for index, (target, at) in enumerate(zip(spec.targets, spec.slices, strict=True)):
            values, actual = answers.prediction[:, at], targets[:, index]
            loss = sample.estimate(
                row_losses(values, actual[:, None], Spec(spec.inputs, (target,)))
            )
            if target.classes:
                found.append(cls(loss, sample.estimate(answers.choice[:, index] != actual)))
            else:
                inside = covered(answers, at.start, actual)
                misses = None if inside is None else sample.estimate(~inside)
                found.append(cls(loss, misses, sample.estimate(values[:, 0] - actual)))
        return found

    @classmethod
    def of_scores(cls, scores: Scores, rows: int) -> Self:
        """The claim of a model that did not store one, from its run's held-out scores."""
        if "mse" in scores:
            loss, bias = Estimate(scores["mse"], 0, rows), Estimate(0, scores["rmse"], rows)
            return cls(loss, Estimate(1 - LEVEL, 0, rows), bias)
        return cls(Estimate(scores["log_loss"], 0, rows), Estimate(1 - scores["accuracy"], 0, rows))

    def looks_worse(self, claim: Self) -> bool:
        return not self.loss.mean <= TOLERANCE * claim._tolerated_loss  # as NaN does

    def is_worse(self, claim: Self, certainty: float = CLEAR) -> bool:
        signs = [self._more_misses(claim)]
        if self.looks_worse(claim):  # a bias shows in fewer rows than the loss that it adds
            signs += self._higher_loss(claim), self._more_bias(claim)
        return max(signs) > certainty

    @property
    def _tolerated_loss(self) -> float:
        """Held-out rows with no wrong class do not prove that there will never be one."""
        return self.loss.mean + (0 if self.bias else 3 / self.loss.rows)

    # Each of these gives standard errors, or 0 if the change is too small to matter.

    def _higher_loss(self, claim: Self) -> float:
        if not (math.isfinite(self.loss.mean) and claim._tolerated_loss):
            return math.inf
        # Either set of rows may lack the rare large errors, so the wider scatter stands for both.
        # That of squared normal errors is √2 times their mean.
        scatter = max(math.sqrt(2), *(own.sd / (own.mean or 1) for own in (self.loss, claim.loss)))
        chance = scatter * math.sqrt(1 / self.loss.rows + 1 / claim.loss.rows)
        return math.log(self.loss.mean / claim._tolerated_loss) / chance

    def _more_bias(self, claim: Self) -> float:
        if not (self.bias and claim.bias and claim.loss.mean):
            return 0
        usual, excess = math.sqrt(claim.loss.mean), abs(self.bias.mean) - abs(claim.bias.mean)
        chance = max(self.bias.sd, usual) * math.sqrt(1 / self.bias.rows + 1 / claim.bias.rows)
        return excess / chance if excess > math.sqrt(TOLERANCE - 1) * usual else 0

    def _more_misses(self, claim: Self) -> float:
        now, then = self.misses, claim.misses
        if not (now and then) or now.mean < then.mean + MORE_MISSES:
            return 0
        # Anscombe's transformation gives a share an SD that depends on the count alone.
        angles = [
            2 * math.asin(math.sqrt((share.mean * share.rows + 3 / 8) / (share.rows + 3 / 4)))
            for share in (now, then)
        ]
        return (angles[0] - angles[1]) / math.sqrt(1 / (now.rows + 0.5) + 1 / (then.rows + 0.5))


class Claim(Struct, frozen=True):
    """How a model did on its held-out rows. It is stored with the model."""

    scores: Scores
    errors: list[TargetErrors]  # for each target

    def at_level(self, level: float, spec: Spec) -> Claim:
        """An interval claims its level, whatever share of the held-out rows it held."""
        scores, errors = deepcopy(self.scores), list(self.errors)
        for index, (target, own) in enumerate(zip(spec.targets, self.errors, strict=True)):
            if own.misses and not target.classes:
                errors[index] = replace(own, misses=replace(own.misses, mean=1 - level))
                scores_of(scores, spec, target)["coverage"] = level
        return Claim(scores, errors)
