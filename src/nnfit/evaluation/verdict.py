"""Plain words on whether the network is worth having, and for which rows that is known."""

import math
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from nnfit.evaluation.gain import is_clearly_lower
from nnfit.record import Gain
from nnfit.spec import Spec

FEW_ROWS = 50  # in a holdout


@dataclass(frozen=True, eq=False)
class Comparison:
    """The losses, row by row, of the network, the baseline and the plain average."""

    rows: str  # "held-out" or "test"
    network: Tensor
    baseline: Tensor
    average: Tensor
    units: Tensor | None = None  # equal for rows that are tied
    weights: Tensor | None = None

    def mean(self, losses: Tensor) -> float:
        weights = self.weights
        return float(losses.mean() if weights is None else losses @ (weights / weights.sum()))

    def beats(self, losses: Tensor, others: Tensor) -> bool:
        return is_clearly_lower(losses, others, self.units, self.weights)

    @cached_property
    def gain(self) -> Gain:
        """The best that the network clearly beats."""
        if not self.beats(self.network, self.average):
            return "none"
        return "baseline" if self.beats(self.network, self.baseline) else "average"

    def in_words(self, name: str, spec: Spec) -> str:
        """`name` is the baseline's."""
        ours, theirs = self.mean(self.network), self.mean(self.baseline)
        measure = f"{self.rows} {measure_of(spec)}"
        figures = f"{measure} {ours:.4g} against {theirs:.4g}"
        if self.gain == "none" and not self.beats(self.baseline, self.average):
            return (
                f"There is no gain over the {name} ({figures}), and neither of them clearly beats "
                "always predicting the average."
            )
        if self.gain == "baseline":
            return f"The network generalises better than the {name}: {figures}."
        if ours > 1.02 * theirs:
            verb = "generalise" if " and " in name else "generalises"
            figures = f"{measure} {theirs:.4g} against {ours:.4g}"
            return f"The {name} {verb} better than the network: {figures}."
        said = f"The network shows no clear gain over the {name}: {figures}."
        if ours < 0.9 * theirs:
            said += f" On {len(self.network):,} {self.rows} rows, that gap may be chance."
        return said


def contradiction(held_out: Comparison, test: Comparison, name: str, spec: Spec) -> str | None:
    """How the test rows show the held-out score to be too good, if they do beyond chance."""
    claimed, found = held_out.mean(held_out.network), test.mean(test.network)
    figures = f"{measure_of(spec)} is {found:.4g} on test rows and {claimed:.4g} on held-out rows"
    # As a log ratio, whose standard error is that of each mean over its size.
    chance = 2.5 * math.hypot(*(_relative_error(each.network) for each in (held_out, test)))
    if found > claimed * max(1.5, math.exp(min(chance, 2.0))):
        return f"The {figures}."
    if held_out.gain == "baseline" and test.beats(test.baseline, test.network):
        return f"The {figures}, and on the test rows the {name} is clearly better."
    return None


def measure_of(spec: Spec) -> str:
    if len(spec.targets) > 1:
        return "loss"
    return "log loss" if spec.targets[0].classes else "MSE"


def _relative_error(losses: Tensor) -> float:
    if len(losses) < 2 or not losses.mean() > 0:
        return math.inf
    return float((losses / losses.mean()).std()) / math.sqrt(len(losses))
