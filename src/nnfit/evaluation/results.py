"""What `nnfit evaluate` found, as plain data."""

from msgspec import Struct

from nnfit.record import FORMAT, Mistake, Outcome, Scores, scores_of
from nnfit.spec import Spec, Target


class Slice(Struct):
    """The rows of one period or one group."""

    name: str
    rows: int
    worse: bool  # than the model claimed, beyond chance
    scores: Scores


class Breakdown(Struct):
    column: str
    slices: list[Slice]


class Rival(Struct):
    """One of several runs that were scored on the same rows."""

    run: str
    holds: bool | None
    test: Scores
    clearly_behind: bool  # the run with the lowest loss


class Evaluation(Struct, kw_only=True):
    """The contents of an evaluation's metrics.json. All but `runs` is about the first run."""

    format: int = FORMAT
    run: str
    input: str
    rows: int
    verdict: str = ""
    holds: bool | None  # none: the rows are too few to tell, or the model claimed nothing
    since: str | None = None  # the first period that is clearly worse, if it does not hold
    target: str  # that the verdict is about
    test: Scores
    claimed: Scores | None
    out_of_range: dict[str, int]  # rows, by the column that put them there
    wild_rows: list[int] = []  # a few huge errors, which count in the scores but not the verdict
    holds_in_range: bool | None = None  # without those rows, if it does not hold with them
    over_time: Breakdown | None = None
    by_group: list[Breakdown] = []
    comparison: str | None = None
    runs: list[Rival] = []
    notes: list[str] = []

    @property
    def breakdowns(self) -> list[Breakdown]:
        return [*filter(None, [self.over_time]), *self.by_group]


class Checkup(Struct):
    """An evaluation, and what its report needs besides."""

    evaluation: Evaluation
    spec: Spec
    level: float
    outcomes: list[Outcome]
    mistakes: list[Mistake] = []

    @property
    def target(self) -> Target:
        return next(each for each in self.spec.targets if each.name == self.evaluation.target)

    def of_target(self, scores: Scores) -> Scores:
        """The scores of the target that the verdict is about."""
        return scores_of(scores, self.spec, self.target)
