"""What a run found, as plain data: everything that its diagnosis and its report are made from."""

import math
from typing import Any, Literal, Self

from msgspec import Struct

from nnfit.recipe import Recipe
from nnfit.spec import Spec, Target

FORMAT = 2

Status = Literal["ok", "diverged", "failed", "interrupted"]
Gain = Literal["none", "average", "baseline"]  # the best that a run clearly beats
# A quantity: mse, rmse, mae, r2, coverage. Classes: accuracy, majority_rate, balanced_accuracy, f1,
# log_loss, auc, average_precision, and for a class that is looked for, precision and recall.
# Several targets: each one's scores under its name. Always `loss`, lower is better: the mean
# squared error or the log loss, averaged over several targets once each is made unit-free.
Scores = dict[str, Any]


def scores_of(scores: Scores, spec: Spec, target: Target) -> Scores:
    """One target's own scores."""
    return scores.get(target_key(target), {}) if spec.targets[1:] else scores


def target_key(target: Target) -> str:
    """Where a target's scores stand among several, clear of the scores that they share."""
    return f"{target.name} (target)" if target.name in ("loss", "out_of_range") else target.name


class Finding(Struct, frozen=True, rename={"overrides": "try"}):
    kind: str
    layer: str | None
    evidence: str
    overrides: list[str]


class Metrics(Struct, kw_only=True, omit_defaults=True):
    """The contents of metrics.json."""

    format: int
    status: Status
    engine: str
    train: Scores = {}
    val: Scores | None = None
    test: Scores | None = None
    baseline: dict[str, Scores] = {}
    start: dict[str, Scores] = {}  # of the model in model.start_from, on the same rows
    gain: Gain | None = None
    findings: list[Finding]
    parameters: int = 0
    error: str | None = None


class Reading(Struct):
    """What was seen at one step, by TensorBoard tag."""

    scalars: dict[str, float]
    histograms: dict[str, list[float]] = {}  # least, greatest, then the counts of equal bins


class History(Struct):
    """Curves by TensorBoard tag, one value per entry of `steps`, which count optimizer steps.

    Tags are loss/{train,val}, activations/LAYER/{mean,std,saturated,dead}, gradients/LAYER/norm
    and updates/LAYER/ratio, with layers in the order in which they run.
    """

    steps: list[int]  # closer together at the start, from step 1
    steps_per_epoch: int
    initial_loss: float  # on training rows, before the first step
    curves: dict[str, list[float]]

    @classmethod
    def of(cls, readings: dict[int, Reading], steps_per_epoch: int, initial_loss: float) -> Self:
        tags = dict.fromkeys(tag for reading in readings.values() for tag in reading.scalars)
        curves = {tag: [r.scalars.get(tag, math.nan) for r in readings.values()] for tag in tags}
        return cls(list(readings), steps_per_epoch, initial_loss, curves)

    @property
    def epochs(self) -> list[float]:
        return [step / self.steps_per_epoch for step in self.steps]

    def layers(self, group: str, statistic: str) -> dict[str, list[float]]:
        """Each layer's curve, as in `layers("activations", "dead")`."""
        head, tail = f"{group}/", f"/{statistic}"
        return {
            tag.removeprefix(head).removesuffix(tail): curve
            for tag, curve in self.curves.items()
            if tag.startswith(head) and tag.endswith(tail)
        }


class CurvePlot(Struct):
    """The fit along the only input, in the user's units, and the points that it was fitted to."""

    input_name: str
    grid: list[float]
    network: list[float]
    baseline: list[float]
    lower: list[float]  # the 90% interval; empty without held-out rows
    upper: list[float]
    x: list[float]
    y: list[float]


class Bin(Struct, array_like=True):
    """Rows whose predictions are alike."""

    predicted: float  # their mean prediction, or probability
    share: float  # of them that lie in their interval, or belong to the class
    rows: int


class Detection(Struct):
    """How one class is told from the rest. The curves run from the highest threshold down."""

    label: int  # its index
    share: float  # of the rows that belong to it
    threshold: float | None
    chosen: tuple[float, float, float]  # the recall, precision and alarm rate of the predictions
    recall: list[float]
    precision: list[float]
    alarm_rate: list[float]
    reliability: list[Bin]


class Outcome(Struct):
    """How one target was predicted: on held-out rows, or on training rows if there were none."""

    actual: list[float]  # a sample of rows; empty for classes
    predicted: list[float]
    confusion: list[list[int]]  # [actual][predicted] over all rows; empty for a quantity
    coverage: list[Bin] = []  # by fifths of the predictions, if there are rows enough
    detection: Detection | None = None


class Mistake(Struct):
    """A row that was predicted badly. A class is given by its index."""

    target: str
    place: str  # where the user finds it, as in "row 17"
    text: str  # its inputs in words, its text, or its file
    picture: bytes | None  # a JPEG
    actual: float
    predicted: float
    probability: float | None  # of the predicted class


class Importance(Struct):
    """How much the error rises when columns are shuffled among the rows, with its 95% range."""

    columns: list[str]  # one, or several that nearly repeat the first
    rise: float
    lower: float
    upper: float


class Effect(Struct):
    """The mean prediction as one column changes, and the range that holds 8 rows' own in 10."""

    column: str
    kind: str  # the column's
    output: str  # the target, or a class's probability
    x: list[float]  # as encoded
    labels: list[str]  # the same values, as a user would write them
    y: list[float]
    lower: list[float]
    upper: list[float]


class Explanation(Struct):
    measure: str  # of the error
    rows: int
    importances: list[Importance]  # the largest first
    effects: list[Effect]
    unmeasured: int  # columns of a wide table that seemed to matter least


class Record(Struct, kw_only=True):
    metrics: Metrics
    verdict: str  # a sentence a line: network against baseline, and for which rows
    baseline_name: str  # "straight line", "logistic regression", ...
    validation: str  # "leave-one-out", "5-fold", ...
    spec: Spec
    recipe: Recipe  # of the network that `history` follows
    history: History
    outcomes: list[Outcome]  # one per target; empty if the run diverged
    curve: CurvePlot | None
    explanation: Explanation | None = None
    mistakes: list[Mistake] = []  # among the held-out rows, each target's worst first
    columns: list[tuple[str, str]]  # (column, how it was taken)
    notes: list[str]  # what else the reader and the run decided
    command: str
    coefficients: str = ""  # of a linear model, in the user's units
    losses: list[float] = []  # held-out, summed within untied blocks of rows, for comparing runs
    versions: dict[str, str]


class Entry(Struct):
    """One job of a sweep. Its run folder is named by `job`."""

    job: int
    settings: dict[str, str]  # each swept key, with this job's value as it would be typed
    overrides: list[str]  # all that it takes to train this job alone
    metrics: Metrics
