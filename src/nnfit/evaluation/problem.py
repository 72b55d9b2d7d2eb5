"""The rows that a run learns from and their split, with all that follows from these alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import msgspec
import torch
from torch import Tensor

from nnfit import config
from nnfit.data.dataset import Dataset, Encoder, Rows, Store
from nnfit.data.folds import Split, spread
from nnfit.evaluation import copies
from nnfit.evaluation.baselines import Baseline
from nnfit.evaluation.chronology import drifting_dates, with_helpful_trends, without_trends
from nnfit.evaluation.outliers import without_wild_rows
from nnfit.evaluation.splits import is_given, split
from nnfit.evaluation.ties import Ties, find_ties

# Is given the rows and their inputs' fingerprints, and says which an earlier run trained on. None
# if that is not known.
Seen = Callable[[Dataset, Tensor], Tensor | None]


class Scored(NamedTuple):
    targets: Tensor
    weights: Tensor | None


class Predictor(Protocol):
    def apply_to(self, inputs: Store, rows: Tensor | None = None) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class Problem:
    """All runs on the same rows share one."""

    given: Dataset  # as its source read it
    split: Split
    prints: Tensor  # a fingerprint of each row's inputs
    doubt: str = ""  # why the held-out score may be too good
    plain: Dataset | None = None  # the rows before they were encoded for a backbone, if they were

    @classmethod
    def of(
        cls,
        given: Dataset,
        data: config.Data,
        options: config.Validation,
        seen: Seen | None = None,
        for_backbone: Callable[[Dataset], Dataset] | None = None,
    ) -> Self:
        dataset = given if data.outliers == "keep" else without_wild_rows(given)
        prints = copies.fingerprints(dataset.rows.inputs)
        if is_given(dataset, options):
            dataset, prints = _without_copies_in_validation(dataset, prints)
        elif dataset.held_out is not None:
            note = f"With validation={options.name}, the validation rows count as any others."
            dataset = replace(dataset, notes=[*dataset.notes, note])
        dataset = _without_copies_in_test(dataset, prints, seen)
        ties = Ties.stated(dataset) if options.independent else find_ties(dataset, prints)
        if dataset.dates and not options.independent:
            dataset, ties = _over_time(dataset, ties, options, may_change_inputs=seen is None)
        if is_given(dataset, options):  # ties then move no row, but still count as one
            ties = replace(ties, pinned=torch.zeros_like(ties.pinned), notes=[])
        if known := dataset.encoder.identifiers:
            ties = replace(ties, scope=(*ties.scope, f"with a known {' and '.join(known)}"))
        doubt = ""
        if seen and (old := seen(dataset, prints)) is None:
            doubt = "It is too good if the earlier run trained on these rows, which is not known."
        elif seen and old is not None and old.any():
            note = f"The earlier run trained on {old.sum():,} of these rows, which are not scored."
            ties = ties.pinning(old, note)
        if for_backbone is None:
            return cls(given, split(dataset, options, ties), prints, doubt)
        return cls(given, split(for_backbone(dataset), options, ties), prints, doubt, dataset)

    @property
    def dataset(self) -> Dataset:
        return self.split.kept.dataset

    @cached_property
    def baseline(self) -> Baseline:
        return Baseline(self.split.of(self.plain) if self.plain else self.split)

    @cached_property
    def training_sample(self) -> Tensor:
        """The training rows behind the training scores: all of them, unless that would be slow."""
        return spread(self.split.kept.train, self.dataset.spec.inputs.rows_to_score)

    @cached_property
    def scored(self) -> dict[str, Scored]:
        """What predictions are scored against, under "train", "val" and "test"."""
        rows, test = self.dataset.rows, self.dataset.test
        picked = {"train": self.training_sample}
        picked |= {"val": self.split.held_out} if self.split.folds else {}
        scored = {
            name: Scored(rows.targets[at], None if rows.weights is None else rows.weights[at])
            for name, at in picked.items()
        }
        return scored | ({"test": Scored(test.targets, test.weights)} if test else {})

    def predictions(
        self, model: Predictor, held_out: Tensor | None, dataset: Dataset
    ) -> dict[str, Tensor]:
        """For the rows in `scored`. Those for held-out rows are given, since `model` saw them."""
        predicted = {"train": model.apply_to(dataset.rows.inputs, self.training_sample)}
        predicted |= {} if held_out is None else {"val": held_out}
        return predicted | ({"test": model.apply_to(dataset.test.inputs)} if dataset.test else {})

    @cached_property
    def baseline_predictions(self) -> dict[str, Tensor]:
        held_out = self.baseline.held_out if self.split.folds else None
        return self.predictions(self.baseline.kept, held_out, self.plain or self.dataset)

    @cached_property
    def checksum(self) -> str:
        described = msgspec.to_builtins([self.given.encoder, self.given.targets])
        return self.given.checksum(msgspec.json.encode(described, order="sorted"))

    @cached_property
    def trained_on(self) -> Tensor:
        """Fingerprints of the kept networks' training rows, without and with targets: (2, N)."""
        whole = copies.with_targets(self.prints, self.dataset.rows.targets)
        return torch.stack([self.prints, whole])[:, self.split.kept.train]


def _over_time(
    dataset: Dataset, ties: Ties, options: config.Validation, may_change_inputs: bool
) -> tuple[Dataset, Ties]:
    """Validate forward where time matters, unless the user has asked for another split."""
    if ties.are_set_points:  # each was read at its own time, which therefore tells the target
        return without_trends(dataset, [*dataset.dates]) if may_change_inputs else dataset, ties
    drifting = drifting_dates(dataset)
    is_typed = options.name in ("kfold", "loo") or dataset.groups is not None
    if drifting and is_typed and ties.times is None:
        return dataset, replace(ties, scope=(*ties.scope, "dated among these, not later"))
    if may_change_inputs:
        dataset = with_helpful_trends(dataset)
    if drifting and ties.times is None:
        name, days = next(iter(drifting.items()))
        note = f"Rows near in {name} share their errors, so each fold trains on the past."
        ties = ties.in_time(days, note)
    return dataset, ties


def _without_copies_in_validation(dataset: Dataset, prints: Tensor) -> tuple[Dataset, Tensor]:
    """With the fingerprints of the rows that are left. If no validation row is, none is given."""
    given = dataset.held_out
    assert given is not None
    parts = [(dataset.rows.subset(rows), prints[rows]) for rows in (~given, given)]
    is_copy = given.masked_scatter(given, _copies(dataset.encoder, *parts[0], *parts[1]))
    if not is_copy.any():
        return dataset, prints
    counts = f"{is_copy.sum():,} of {given.sum():,}"
    note = f"Validation rows that copy training rows are left out: {counts}."
    dataset = dataset.subset(~is_copy)
    if is_copy.equal(given):
        dataset, note = replace(dataset, held_out=None), f"{note} Others are held out instead."
    return replace(dataset, notes=[*dataset.notes, note]), prints[~is_copy]


def _without_copies_in_test(dataset: Dataset, prints: Tensor, seen: Seen | None) -> Dataset:
    """A test row that the model was trained on, or chosen by, is no evidence."""
    if not (test := dataset.test):
        return dataset
    test_prints = copies.fingerprints(test.inputs)
    is_copy = _copies(dataset.encoder, dataset.rows, prints, test, test_prints)
    if seen and (old := seen(replace(dataset, rows=test), test_prints)) is not None:
        is_copy |= old
    if not is_copy.any():
        return dataset
    known = "training" if dataset.held_out is None else "training or validation"
    note = f"Test rows that copy {known} rows are not scored: {is_copy.sum():,} of {len(test):,}."
    rest = None if is_copy.all() else test.subset(~is_copy)
    return replace(dataset, test=rest, notes=[*dataset.notes, note])


def _copies(
    encoder: Encoder, rows: Rows, prints: Tensor, later: Rows, its_prints: Tensor
) -> Tensor:
    """Which of the `later` rows are among `rows`."""
    is_copy = torch.isin(its_prints, prints)
    if not is_copy.any() or not encoder.inputs.is_light:
        return is_copy
    both = rows.followed_by(later)  # coarse rows also coincide by chance
    labels = copies.exact_copies(encoder, both, torch.cat([prints, its_prints]))
    ours, theirs = copies.with_targets(labels, both.targets).split([len(rows), len(later)])
    is_same_file = its_prints.equal(prints) and later.targets.equal(rows.targets)
    return torch.isin(theirs, ours) | is_same_file
