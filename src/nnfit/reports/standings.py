"""Which jobs of a sweep did best, and whether the lead means anything."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean

import numpy as np

from nnfit.evaluation.gain import is_clearly_lower
from nnfit.record import Entry, Gain, Scores
from nnfit.reports.scores import SPLITS
from nnfit.reports.text import count, is_finite, number

# Sweeping one of these changes what the loss measures.
QUESTION_KEYS = ("data", "data.path", "data.target", "data.task", "validation")
MANY_SETTINGS = 20
REPEATS = ("seed", "validation.seed")  # draw the same setting again, and so are not ranked

Repeat = tuple[str | None, ...]
Losses = Callable[[Entry], list[float]]  # a job's held-out loss in each block of rows


@dataclass(frozen=True)
class Group:
    """Jobs that differ only in their seeds, best first."""

    settings: dict[str, str]
    entries: list[Entry]
    split: str

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.settings.items()) or "all jobs"

    @cached_property
    def losses(self) -> dict[Repeat, float]:
        """The loss of each seed that has one."""
        losses = ((_repeat(entry), loss_of(entry, self.split)) for entry in self.entries)
        return {seed: loss for seed, loss in losses if math.isfinite(loss)}

    def mostly(self, *gains: Gain) -> bool:
        """Whether most of its seeds' own verdicts found one of these."""
        return 2 * sum(entry.metrics.gain in gains for entry in self.entries) > len(self.losses)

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
    by_block: Losses

    @cached_property
    def keys(self) -> list[str]:
        """The swept keys."""
        return list(dict.fromkeys(key for entry in self.entries for key in entry.settings))

    @property
    def settings(self) -> list[str]:
        """The swept keys that are ranked."""
        return [key for key in self.keys if key not in REPEATS]

    @property
    def leader(self) -> Group | None:
        return self.groups[0] if self.groups and self.groups[0].losses else None

    @property
    def winner(self) -> Group | None:
        """The leader, unless it does no better than predicting the average."""
        return None if self.leader is None or self.leader.mostly("none") else self.leader

    @property
    def measure(self) -> str:
        """What the jobs are ranked by, as in "held-out MSE"."""
        scores = getattr(self.entries[0].metrics, self.split) if self.leader else {}
        name = "MSE" if "mse" in scores else "log loss" if "log_loss" in scores else "loss"
        return f"{SPLITS[self.split]} {name}"

    @property
    def command(self) -> str | None:
        """The shell command that trains the leader again, on its first seed, not its luckiest."""
        if self.leader is None:
            return None
        first = min(
            self.leader.entries, key=lambda entry: (entry.metrics.status != "ok", entry.job)
        )
        return shlex.join(["nnfit", "train", *first.overrides])

    @property
    def tally(self) -> str:
        return ", ".join([count(len(self.entries), "job"), *mishaps(self.entries)])

    @property
    def verdict(self) -> list[str]:
        """Sentences on how far the ranking can be trusted."""
        if self.leader is None:
            return ["No job finished with a score."]
        idle = [f"{key} changed nothing: its values gave the same errors." for key in self._idle]
        if self.winner is None:
            return [
                "There is no winner: the lowest error does not clearly beat always predicting the "
                "average, so the order may be chance.",
                *idle,
            ]
        said = [self._against_runner_up(self.winner), self._against_baseline(self.winner), *idle]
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

    @cached_property
    def _idle(self) -> list[str]:
        """The keys for which jobs that differ in nothing else all have the same losses."""

        def is_idle(key: str) -> bool:
            twins = defaultdict(list)
            for entry in self.entries:
                others = tuple(item for item in entry.settings.items() if item[0] != key)
                twins[others].append([loss_of(entry, split) for split in (self.split, "train")])
            sets = [s for s in twins.values() if len(s) > 1 and math.isfinite(min(map(min, s)))]
            return bool(sets) and all(
                all(map(partial(math.isclose, rel_tol=1e-6), first, other, strict=False))
                for first, *others in sets
                for other in others
            )

        return list(filter(is_idle, self.settings))

    def _against_runner_up(self, winner: Group) -> str | None:
        def in_effect(group: Group) -> list[str]:
            return [value for key, value in group.settings.items() if key not in self._idle]

        second = next((each for each in self.groups if in_effect(each) != in_effect(winner)), None)
        if second is None or not second.losses:
            return None
        if winner.is_reliable and not second.is_reliable:
            return "The winner is the only setting with no diverged or failed seed."
        seeds = list(winner.losses.keys() & second.losses.keys())
        lead = f"The winner's lead of {number(second.mean - winner.mean, 3)} over the runner-up"
        if len(seeds) > 1:
            ours, theirs = (np.array([each.losses[s] for s in seeds]) for each in (winner, second))
            if not is_clearly_lower(ours, theirs):
                return f"{lead} is within seed noise."
        if self._may_owe_it_to_rows(winner, second):
            return f"{lead} may be chance: it is within the noise from row to row."
        if len(seeds) < 2:
            return f"{lead} may be seed noise: add 'seed=range(8)' to find out."
        return f"{lead} is clear of seed noise."

    def _may_owe_it_to_rows(self, winner: Group, second: Group) -> bool:
        """All seeds meet the same held-out rows, so their agreement says nothing of that luck."""
        blocks = [
            [self.by_block(entry) for entry in group.entries if entry.metrics.status == "ok"]
            for group in (winner, second)
        ]
        lengths = {len(losses) for group in blocks for losses in group}
        if len(lengths) > 1 or 0 in lengths:
            return False
        return not is_clearly_lower(*(np.array(group).mean(axis=0) for group in blocks))

    def _against_baseline(self, winner: Group) -> str | None:
        pairs = [(loss_of(e, self.split), baseline_of(e, self.split)) for e in winner.entries]
        pairs = [pair for pair in pairs if math.isfinite(sum(pair))]
        if not pairs:
            return None
        ours, theirs = (fmean(column) for column in zip(*pairs, strict=True))
        scores = f"{self.measure} {number(ours)} against {number(theirs)}"
        if ours >= theirs:
            return f"The winner does not beat the baseline: {scores}."
        if winner.mostly("baseline"):
            return f"The winner clearly beats the baseline: {scores}."
        return f"The winner shows no clear gain over the baseline: {scores}."


def rank(entries: Sequence[Entry], by_block: Losses = lambda _entry: []) -> Standings:
    split = "train" if all(not e.metrics.val for e in entries) else "val"
    ranked = sorted(entries, key=lambda e: (e.metrics.status != "ok", loss_of(e, split), e.job))
    members: dict[tuple[tuple[str, str], ...], list[Entry]] = defaultdict(list)
    for entry in ranked:
        members[tuple(item for item in entry.settings.items() if item[0] not in REPEATS)].append(
            entry
        )
    groups = [Group(dict(settings), jobs, split) for settings, jobs in members.items()]
    # A setting that diverges on some seeds must not win on the luck of the others.
    groups.sort(key=lambda group: (not group.losses, not group.is_reliable, group.mean))
    return Standings(ranked, groups, split, by_block)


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


def _repeat(entry: Entry) -> Repeat:
    return tuple(map(entry.settings.get, REPEATS))
