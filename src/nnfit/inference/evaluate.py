"""A stored model on new labelled rows: whether it still holds, and when and where it does not."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from nnfit.cores import sharing_cores
from nnfit.data.labelled import Labelled
from nnfit.errors import UserError
from nnfit.evaluation.crossfit import Sample
from nnfit.evaluation.drift import CLEAR, STARK, TOLERANCE, Claim, TargetErrors
from nnfit.evaluation.gain import is_clearly_lower
from nnfit.evaluation.results import Breakdown, Checkup, Evaluation, Rival, Slice
from nnfit.evaluation.slicing import Dependence, Slicing, telling_groups
from nnfit.inference.assessment import outcomes
from nnfit.inference.mistakes import mistakes
from nnfit.inference.model import Model
from nnfit.objectives.scores import Answers, mean, row_losses
from nnfit.record import Scores, scores_of
from nnfit.runs.folder import RECORD, read_record

LATEST = 4  # the last quarter of the rows is also tested alone, lest a sound past hide it
WILD = 10  # claimed RMSEs


@dataclass(frozen=True)
class Trial:
    """One run's model, with the rows as it reads them."""

    run: Path
    model: Model
    data: Labelled
    ties: Dependence
    level: float

    @cached_property
    def answers(self) -> Answers:
        return self.model.answers_for(self.data.rows.inputs, level=self.level)

    @cached_property
    def losses(self) -> Tensor:
        rows = self.data.rows
        return row_losses(self.answers.prediction, rows.targets, self.model.spec, rows.weights)

    @cached_property
    def claim(self) -> Claim | None:
        claim = self.model.claim or _recorded_claim(self.run)
        return claim and claim.at_level(self.level, self.model.spec)

    @cached_property
    def is_wild(self) -> Tensor:
        """(N,): the very few rows, if any, whose errors alone would reverse the verdict."""
        spec, targets = self.model.spec, self.data.rows.targets
        found = torch.zeros(len(targets), dtype=torch.bool)
        for index, claimed in enumerate(self.claim.errors if self.claim else []):
            if not spec.targets[index].classes:
                errors = self.answers.prediction[:, spec.slices[index].start] - targets[:, index]
                losses = errors.square().nan_to_num(math.inf)
                if losses.mean() > TOLERANCE * claimed.loss.mean:
                    found |= losses > WILD**2 * claimed.loss.mean
        return found & (len(found) >= 20 and found.sum() <= max(len(found) / 1000, 1))

    @cached_property
    def whole(self) -> _Scored:
        return _Scored(self, self.ties.order)

    @cached_property
    def drifted(self) -> list[int]:
        """The targets on which the model no longer holds."""
        found = self.whole.worse(CLEAR)
        if not found and self.ties.periods and len(self.ties.order) >= LATEST:
            dated = torch.cat(list(self.ties.periods.rows.values()))
            found = _Scored(self, dated[-max(len(dated) // LATEST, 1) :]).worse(STARK)
        return found

    @property
    def holds(self) -> bool | None:
        if self.drifted:
            return False
        return True if self.claim and not self.whole.worse(None) else None


class _Scored:
    """Some of a trial's rows, in the order in which they arose."""

    def __init__(self, trial: Trial, rows: Tensor) -> None:
        self.trial, self.rows, everything = trial, rows, trial.data.rows
        self.answers, self.targets = trial.answers.at(rows), everything.targets[rows]
        self.weights = None if everything.weights is None else everything.weights[rows]

    @cached_property
    def sample(self) -> Sample:
        return Sample.of(self.trial.ties.units(self.rows), self.weights)

    @cached_property
    def errors(self) -> list[TargetErrors]:
        """Of the rows that are not wild."""
        if (is_wild := self.trial.is_wild[self.rows]).any() and not is_wild.all():
            return _Scored(self.trial, self.rows[~is_wild]).errors
        return TargetErrors.of(self.answers, self.targets, self.trial.model.spec, self.sample)

    def worse(self, certainty: float | None) -> list[int]:
        """The targets with larger errors than claimed; with no `certainty`, even by chance."""
        claimed = self.trial.claim.errors if self.trial.claim else []
        return [
            index
            for index, (now, then) in enumerate(zip(self.errors, claimed, strict=False))
            if (now.is_worse(then, certainty) if certainty else now.looks_worse(then))
        ]

    @cached_property
    def scores(self) -> Scores:
        model, spec = self.trial.model, self.trial.model.spec
        scores = model.score(self.answers, self.targets, self.weights)
        for target, at, actual in zip(spec.targets, spec.slices, self.targets.T, strict=True):
            if not target.classes:
                errors = self.answers.prediction[:, at.start] - actual
                scores_of(scores, spec, target)["bias"] = float(mean(errors, self.weights))
        return scores | {"out_of_range": float(mean(self.answers.out_of_range, self.weights))}


@sharing_cores()
def evaluate(trials: Sequence[Trial], source: Path) -> Checkup:
    """The first trial in full, and all of them side by side."""
    trial = trials[0]
    model, whole, ties = trial.model, trial.whole, trial.ties
    groupings = (
        [ties.groups] if ties.groups else telling_groups(trial.data, model.spec, trial.losses)
    )
    evaluation = Evaluation(
        run=str(trial.run),
        input=str(source),
        rows=len(whole.rows),
        holds=trial.holds,
        target=model.spec.targets[(trial.drifted or whole.worse(None) or [0])[0]].name,
        test=whole.scores,
        claimed=trial.claim.scores if trial.claim else None,
        out_of_range=_culprits(trial),
        wild_rows=trial.data.frame.index[trial.is_wild.numpy()].tolist(),
        over_time=ties.periods and _breakdown(trial, ties.periods),
        by_group=[_breakdown(trial, grouping) for grouping in groupings],
        runs=_rivals(trials) if trials[1:] else [],
        notes=list(dict.fromkeys(note for each in trials for note in each.data.notes)),
    )
    if trial.drifted:
        evaluation.since = _first_worse(trial, STARK) or _first_worse(trial, CLEAR)
        familiar = whole.rows[~whole.answers.out_of_range]
        if 0 < len(familiar) < len(whole.rows) and whole.worse(CLEAR):
            rest = _Scored(trial, familiar)
            evaluation.holds_in_range = not (rest.worse(None) or rest.worse(CLEAR))
    shown = outcomes(model, whole.answers, whole.targets, whole.weights)
    lines = trial.data.frame.index
    worst = mistakes(model, whole.answers, trial.data.rows, whole.rows, lambda n: f"row {lines[n]}")
    return Checkup(evaluation, model.spec, trial.level, shown, worst)


def _first_worse(trial: Trial, certainty: float) -> str | None:
    periods = trial.ties.periods.rows if trial.ties.periods else {}
    worse = (name for name, rows in periods.items() if _Scored(trial, rows).worse(certainty))
    return next(worse, None)


def _breakdown(trial: Trial, slicing: Slicing) -> Breakdown:
    slices = []
    for name, rows in slicing.rows.items():
        scored = _Scored(trial, rows)
        slices.append(Slice(name, len(rows), bool(scored.worse(STARK)), scored.scores))
    return Breakdown(slicing.column, slices)


def _culprits(trial: Trial) -> dict[str, int]:
    """How many rows each column puts out of range, the most first."""
    model, flagged = trial.model, trial.whole.rows[trial.whole.answers.out_of_range]
    if not (model.columns and len(flagged)):
        return {}
    cells = model.scaler.unfamiliar_cells(trial.data.rows.inputs[flagged])
    counts = Counter[str]()
    for column, rows in zip(model.columns, cells.sum(dim=0).tolist(), strict=True):
        counts |= Counter({column.name: rows})  # of a text's words, the most
    return dict(counts.most_common())


def _rivals(trials: Sequence[Trial]) -> list[Rival]:
    first = trials[0]
    for trial in trials[1:]:
        names = [
            [(t.name, bool(t.classes)) for t in each.model.spec.targets] for each in (first, trial)
        ]
        if names[0] != names[1] or not trial.data.frame.index.equals(first.data.frame.index):
            raise UserError(
                f"{first.run} and {trial.run} do not predict the same targets for the same rows, "
                "so they cannot be compared. Evaluate each alone."
            )
    rows, sample = first.whole.rows, first.whole.sample
    best = min(trials, key=lambda trial: trial.whole.scores["loss"]).losses[rows]
    return [
        Rival(
            str(trial.run),
            trial.holds,
            trial.whole.scores,
            is_clearly_lower(best, trial.losses[rows], sample.units, sample.weights),
        )
        for trial in trials
    ]


def _recorded_claim(run: Path) -> Claim | None:
    """A model of format 1 holds no claim, but the run's folder has its held-out scores."""
    folder = run.parent if run.is_file() else run
    if not (folder / RECORD).exists() or not (record := read_record(folder)).metrics.val:
        return None
    spec, scores = record.spec, record.metrics.val
    errors = [
        TargetErrors.of_scores(
            scores_of(scores, spec, target), len(o.actual) or sum(map(sum, o.confusion))
        )
        for target, o in zip(spec.targets, record.outcomes, strict=True)
    ]
    return Claim(scores, errors)
