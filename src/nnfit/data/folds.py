"""Which rows train and which are held out, and the scaling that each such choice learns."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from nnfit import config
from nnfit.data.dataset import Dataset, Scaler
from nnfit.errors import UserError
from nnfit.spec import Tabular, rows_at_once

LOO_UP_TO = 20
TEN_FOLDS_UP_TO = 500  # with so few rows, holding out a fifth overstates the error
KFOLD_UP_TO = 5_000
REFIT_UP_TO = 100_000
MOST_LOO_ROWS = 1_000
MOST_HELD_OUT = 20_000  # by default: enough to measure an error to about 1%


@dataclass(frozen=True, eq=False)
class Fold:
    """Row numbers to train on and to hold out. Whatever is learned here comes from the first."""

    dataset: Dataset
    train: Tensor
    val: Tensor

    @cached_property
    def scaler(self) -> Scaler:
        scaler = self.dataset.encoder.scaler()
        scaler.fit(self.dataset.rows.inputs, self.train)
        if self.dataset.adapt_scaler_:
            self.dataset.adapt_scaler_(scaler)
        return scaler.eval()

    @cached_property
    def target_scaling(self) -> tuple[Tensor, Tensor]:
        """A center and a scale for each target; 0 and 1 for one that is left as it is."""
        if self.dataset.target_scaling:
            return self.dataset.target_scaling
        values = self.dataset.rows.targets[self.train]
        scaled = torch.tensor([not target.classes for target in self.dataset.targets])
        scaled &= self.dataset.scale_targets
        spread = values.std(dim=0, correction=0)
        return values.mean(dim=0).where(scaled, 0), spread.where(scaled & (spread > 0), 1)

    def batches(self, rows: Tensor) -> tuple[Tensor, ...]:
        """`rows` in pieces that a network can take at once."""
        return rows.split(rows_at_once(self.dataset.encoder.inputs))

    def inputs(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        x = self.scaler(self.dataset.rows.inputs[rows])
        return x.to(dtype) if x.is_floating_point() else x

    def targets(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        center, scale = self.target_scaling
        return ((self.dataset.rows.targets[rows] - center) / scale).to(dtype)


@dataclass(frozen=True, eq=False)
class Split:
    """Folds that measure the error, and the fold whose networks are kept.

    That is all the rows, or the only fold where a second training would cost more than it gains.
    """

    name: str
    folds: tuple[Fold, ...]
    kept: Fold

    @cached_property
    def held_out(self) -> Tensor:
        """Row numbers, fold after fold: the order of every held-out prediction."""
        return torch.cat([fold.val for fold in self.folds])

    @cached_property
    def crc(self) -> int:
        """A checksum of which rows each fold holds out."""
        return zlib.crc32(b",".join(fold.val.numpy().tobytes() for fold in self.folds))

    @cached_property
    def ballot(self) -> tuple[Tensor, Tensor]:
        """For choosing by held-out error: each held-out row's part, and whether it has a vote.

        A row outside its fold's training range has none, unless most are. Its error would swamp the
        rest, and says little of the kept networks, which have seen that range.
        """
        inputs = self.kept.dataset.rows.inputs
        votes = ~torch.cat(
            [f.scaler.unfamiliar(inputs[rows]) for f in self.folds for rows in f.batches(f.val)]
        )
        votes |= votes.float().mean() < 0.5
        if len(self.folds) == 1:
            return torch.arange(len(votes)) % 5, votes
        sizes = torch.tensor([len(fold.val) for fold in self.folds])
        return torch.arange(len(sizes)).repeat_interleave(sizes) % LOO_UP_TO, votes


def spread(rows: Tensor, most: int) -> Tensor:
    """All of `rows`, or `most` of them, evenly spaced."""
    return rows if len(rows) <= most else rows[torch.arange(most) * len(rows) // most]


def split(dataset: Dataset, options: config.Validation) -> Split:
    """The split ignores the run's seed, so that all jobs of a sweep are scored on the same rows."""
    count = len(dataset.rows)
    rows = torch.arange(count)
    everything = Fold(dataset, rows, rows[:0])
    if (given := dataset.held_out) is not None and options.name == "auto":
        fold = Fold(dataset, rows[~given], rows[given])
        return Split("the given", (fold,), fold)
    kind = _choose(dataset) if options.name == "auto" else options.name
    if kind == "none":
        return Split("none", (), everything)
    tabular = isinstance(dataset.encoder.inputs, Tabular)
    share = options.share or min(0.2 if tabular else 0.1, MOST_HELD_OUT / count)
    wanted = options.folds or (10 if options.name == "auto" and count <= TEN_FOLDS_UP_TO else 5)
    if dataset.times is not None:
        name, folds = _in_time_order(dataset, kind, wanted, share)
    else:
        name, folds = _at_random(dataset, kind, wanted, share, options.seed)
    if any(len(fold.train) < 2 or len(fold.val) < 1 for fold in folds):
        raise UserError(
            f"{count} rows are too few for {name} validation: every fold needs a row to hold out "
            "and two to train on. Try validation=loo or validation=none."
        )
    refit = len(folds) > 1 or (options.refit and tabular and count <= REFIT_UP_TO)
    return Split(name, tuple(folds), everything if refit else folds[0])


def _choose(dataset: Dataset) -> str:
    count = len(dataset.rows)
    if not isinstance(dataset.encoder.inputs, Tabular) or count > KFOLD_UP_TO:
        return "holdout"
    return "loo" if count <= LOO_UP_TO and dataset.times is None else "kfold"


def _at_random(
    dataset: Dataset, kind: str, folds: int, share: float, seed: int
) -> tuple[str, list[Fold]]:
    """Deal the rows, or whole groups of them, into folds."""
    rows = torch.arange(len(dataset.rows))
    unit = rows if dataset.groups is None else dataset.groups.unique(return_inverse=True)[1]
    units = int(unit.max()) + 1
    order = torch.randperm(units, generator=torch.Generator().manual_seed(seed))
    labelled = [index for index, target in enumerate(dataset.targets) if target.classes]
    if labelled:  # sorted by class and then dealt in turn, every fold gets its share of each
        labels = dataset.rows.targets[:, labelled[0]]
        label = labels.new_zeros(units).scatter_reduce(0, unit, labels, "amax")
        order = order[label[order].argsort(stable=True)]
    turn = order.argsort()[unit]
    if kind == "holdout":
        held = max(round(share * units), 1)
        name, masks = f"{held / units:.0%} holdout", [(turn * held + units // 2) % units < held]
    elif kind == "loo":
        if units > MOST_LOO_ROWS:
            raise UserError(
                f"validation=loo would train {units:,} networks; the limit is {MOST_LOO_ROWS:,}. "
                "Use validation=kfold."
            )
        name, masks = "leave-one-out", [unit == number for number in range(units)]
    else:
        folds = min(folds, units)
        name, masks = f"{folds}-fold", [turn % folds == number for number in range(folds)]
    if dataset.groups is not None:
        name = f"grouped {name}"
    return name, [Fold(dataset, rows[~mask], rows[mask]) for mask in masks]


def _in_time_order(dataset: Dataset, kind: str, folds: int, share: float) -> tuple[str, list[Fold]]:
    """Every fold trains on the past and is scored on what came next."""
    if kind == "loo" or dataset.groups is not None:
        raise UserError("data.time goes with validation=holdout or kfold, and without data.group.")
    assert dataset.times is not None
    times, order = dataset.times.sort(stable=True)
    starts = [1 - share] if kind == "holdout" else [0.5 + n / folds / 2 for n in range(folds)]
    # A cut moves back to the first row of its moment, so that no moment lies on both sides.
    moments = times[[int(start * len(times)) for start in starts]]
    cuts = [*torch.searchsorted(times, moments).unique().tolist(), len(times)]
    name = f"latest {share:.0%}" if kind == "holdout" else f"{len(cuts) - 1}-step forward"
    return name, [Fold(dataset, order[:a], order[a:b]) for a, b in pairwise(cuts)]
