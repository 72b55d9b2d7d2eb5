"""Which jobs of a sweep did best, and whether the lead means anything."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from nnfit.record import Entry, Scores
from nnfit.reports.scores import SPLITS
from nnfit.reports.text import count, is_finite, number

# Sweeping one of these changes what the loss measures.
QUESTION_KEYS = ("data", "data.path", "data.target", "data.task", "validation")
MANY_SETTINGS = 20


@dataclass(frozen=True)
class Group:
    """Jobs that differ only in their seed, best first."""

    settings: dict[str, str]
    entries: list[Entry]
    split: str

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.settings.items()) or "all jobs"

    @cached_property
    def losses(self) -> dict[str | None, float]:
        """The loss of each seed that has one."""
        losses = ((e.settings.get("seed"), loss_of(e, self.split)) for e in self.entries)
        return {seed: loss for seed, loss in losses if math.isfinite(loss)}

    @cached_property
    def mean(self) -> float:
        return fmean(self.losses.values()) if self.losses else math.inf

    @property
    def spread(self) -> float | None:
        """The standard deviation over seeds."""
        return _deviation(list(self.losses.values())) if len(self.losses) > 1 else None

    @property
    def is_reliable(self) -> bool:
        return not any(entry.metrics.status in ("diverged", "failed") for entry in self.entries)

    @property
    def remarks(self) -> str:
        """What went wrong with its seeds, and the finding that most of the others share."""
        kinds = Counter(
            entry.metrics.findings[0].kind if entry.metrics.findings else None
            for entry in self.entries
        )
        [(usual, _)] = kinds.most_common(1)
        return ", ".join(mishaps(self.entries) + ([usual] if usual else []))


@dataclass(frozen=True)
class Standings:
    entries: list[Entry]  # best first
    groups: list[Group]  # best first
    split: str  # "val", or "train" if no job was validated

    @cached_property
    def keys(self) -> list[str]:
        """The swept keys."""
        return list(dict.fromkeys(key for entry in self.entries for key in entry.settings))

    @property
    def winner(self) -> Group | None:
        return self.groups[0] if self.groups and self.groups[0].losses else None

    @property
    def measure(self) -> str:
        """What the jobs are ranked by, as in "held-out MSE"."""
        scores = getattr(self.entries[0].metrics, self.split) if self.winner else {}
        name = "MSE" if "mse" in scores else "log loss" if "log_loss" in scores else "loss"
        return f"{SPLITS[self.split]} {name}"

    @property
    def command(self) -> str | None:
        """The shell command that trains the winner's best seed again."""
        if self.winner is None:
            return None
        return shlex.join(["nnfit", "train", *self.winner.entries[0].overrides])

    @property
    def tally(self) -> str:
        return ", ".join([count(len(self.entries), "job"), *mishaps(self.entries)])

    @property
    def verdict(self) -> list[str]:
        """Sentences on how far the ranking can be trusted."""
        if self.winner is None:
            return ["No job finished with a score."]
        said = [self._against_runner_up(self.winner), self._against_baseline(self.winner)]
        if not self.winner.is_reliable:
            said.append("Some of its seeds diverged or failed, and no setting did without that.")
        if self.split == "train":
            said.append("No job was validated, so this ranks training error and favours overfits.")
        elif len(self.groups) >= MANY_SETTINGS:
            said.append("The best of this many settings owes some of its score to luck.")
        if mixed := [key for key in QUESTION_KEYS if len(self.values(key)) > 1]:
            said.append(f"Jobs differ in {', '.join(mixed)}, so their errors may not compare.")
        return [sentence for sentence in said if sentence]

    def values(self, key: str) -> list[str]:
        """The values that `key` took, in the order of the jobs."""
        jobs = sorted(self.entries, key=lambda entry: entry.job)
        return list(dict.fromkeys(job.settings[key] for job in jobs if key in job.settings))

    def _against_runner_up(self, winner: Group) -> str | None:
        if len(self.groups) < 2 or not (second := self.groups[1]).losses:
            return None
        if winner.is_reliable and not second.is_reliable:
            return "The winner is the only setting with no diverged or failed seed."
        seeds = winner.losses.keys() & second.losses.keys()
        leads = [second.losses[seed] - winner.losses[seed] for seed in seeds]
        lead = f"The winner's lead of {number(second.mean - winner.mean, 3)} over the runner-up"
        if len(leads) < 2:
            return f"{lead} may be seed noise: add 'seed=range(8)' to find out."
        return f"{lead} is {'clear of' if _is_clear(leads) else 'within'} seed noise."

    def _against_baseline(self, winner: Group) -> str | None:
        pairs = [(loss_of(e, self.split), baseline_of(e, self.split)) for e in winner.entries]
        pairs = [pair for pair in pairs if math.isfinite(sum(pair))]
        if not pairs:
            return None
        leads = [baseline - loss for loss, baseline in pairs]
        ours, theirs = (number(fmean(column)) for column in zip(*pairs, strict=True))
        scores = f"{self.measure} {ours} against {theirs}"
        if fmean(leads) <= 0:
            return f"The winner does not beat the baseline: {scores}."
        if len(leads) < 2:
            return f"The winner beats the baseline on its one seed: {scores}."
        noise = "clear of" if _is_clear(leads) else "but within"
        return f"The winner beats the baseline, {noise} seed noise: {scores}."


def rank(entries: Sequence[Entry]) -> Standings:
    split = "train" if all(not e.metrics.val for e in entries) else "val"
    ranked = sorted(entries, key=lambda e: (e.metrics.status != "ok", loss_of(e, split), e.job))
    members: dict[tuple[tuple[str, str], ...], list[Entry]] = defaultdict(list)
    for entry in ranked:
        members[tuple(item for item in entry.settings.items() if item[0] != "seed")].append(entry)
    groups = [Group(dict(settings), jobs, split) for settings, jobs in members.items()]
    # A setting that diverges on some seeds must not win on the luck of the others.
    groups.sort(key=lambda group: (not group.losses, not group.is_reliable, group.mean))
    return Standings(ranked, groups, split)


def loss_of(entry: Entry, split: str) -> float:
    """Infinite for a job with no score."""
    return _loss(getattr(entry.metrics, split)) if entry.metrics.status == "ok" else math.inf


def baseline_of(entry: Entry, split: str) -> float:
    return _loss(entry.metrics.baseline.get(split))


def mishaps(entries: Sequence[Entry]) -> list[str]:
    """As in ["3 diverged", "1 failed"]."""
    statuses = Counter(entry.metrics.status for entry in entries)
    return [f"{jobs:,} {status}" for status, jobs in sorted(statuses.items()) if status != "ok"]


def _loss(scores: Scores | None) -> float:
    return scores["loss"] if scores and is_finite(scores.get("loss")) else math.inf


def _deviation(values: list[float]) -> float:
    # hypot cannot overflow on the huge losses of jobs that nearly diverged.
    mean = fmean(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)


def _is_clear(leads: list[float]) -> bool:
    """A paired t test: whether the mean lead's 95% confidence interval lies above zero."""
    freedom = len(leads) - 1
    # Student's quantile as a series in 1/freedom, within 1% from 2 on.
    series = sum(c / freedom**n for n, c in enumerate((1.96, 2.372, 2.823, 2.556, 1.590)))
    quantile = 12.706 if freedom == 1 else series
    return fmean(leads) > quantile * _deviation(leads) / math.sqrt(len(leads))
