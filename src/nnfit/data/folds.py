"""Which rows train and which are held out, and the scaling that each such choice learns."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from nnfit.data.dataset import Dataset, Scaler

LOO_UP_TO = 20
TEN_FOLDS_UP_TO = 500  # with so few rows, holding out a fifth overstates the error
KFOLD_UP_TO = 5_000
REFIT_UP_TO = 100_000
FEW_COLUMNS = 3


@dataclass(frozen=True, eq=False)
class Fold:
    """Row numbers to train on and to hold out. Whatever is learned here comes from the first."""

    dataset: Dataset
    train: Tensor
    val: Tensor

    @property
    def _observed(self) -> Tensor:
        """The training rows, each as often as its weight says if the weights are counts."""
        rows = self.dataset.rows
        if rows.weights is None or not rows.are_counted:
            return self.train
        return self.train.repeat_interleave(rows.weights[self.train].long())

    @cached_property
    def scaler(self) -> Scaler:
        scaler = self.dataset.encoder.scaler()
        scaler.fit(self.dataset.rows.inputs, self._observed)
        if self.dataset.adapt_scaler_:
            self.dataset.adapt_scaler_(scaler)
        return scaler.eval()

    @cached_property
    def target_scaling(self) -> tuple[Tensor, Tensor]:
        """A center and a scale for each target; 0 and 1 for one that is left as it is."""
        if self.dataset.target_scaling:
            return self.dataset.target_scaling
        values = self.dataset.rows.targets[self._observed]
        scaled = torch.tensor([not target.classes for target in self.dataset.targets])
        scaled &= self.dataset.scale_targets
        spread = values.std(dim=0, correction=0)
        return values.mean(dim=0).where(scaled, 0), spread.where(scaled & (spread > 0), 1)

    def batches(self, rows: Tensor) -> tuple[Tensor, ...]:
        """`rows` in pieces that a network can take at once."""
        return rows.split(self.dataset.encoder.inputs.rows_at_once)

    def inputs(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        return self.scaled(self.dataset.rows.inputs[rows], dtype)

    def scaled(self, encoded: Tensor, dtype: torch.dtype) -> Tensor:
        x = self.scaler(encoded)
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
    tied: Tensor | None = None  # see `units`
    times: Tensor | None = None  # of the held-out rows, if each fold trains on their past
    scope: str = ""  # what is new about the rows that the score speaks for
    notes: list[str] = field(default_factory=list)
    is_plain: bool = True  # hardly any rows are tied, by group or by time

    def of(self, dataset: Dataset) -> Split:
        """The same split of the same rows, encoded another way."""
        moved = {fold: replace(fold, dataset=dataset) for fold in (*self.folds, self.kept)}
        return replace(self, folds=tuple(moved[fold] for fold in self.folds), kept=moved[self.kept])

    @cached_property
    def units(self) -> Tensor:
        """A number for each held-out row, equal for rows that share their luck."""
        return torch.arange(len(self.held_out)) if self.tied is None else self.tied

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

        A row outside its fold's training range has none: its error would swamp the rest, and says
        little of the kept networks, which have seen that range. That does not hold where most rows
        are outside, or with many columns, where new rows will be too.
        """
        inputs = self.kept.dataset.rows.inputs
        votes = ~torch.cat(
            [f.scaler.unfamiliar(inputs[rows]) for f in self.folds for rows in f.batches(f.val)]
        )
        votes |= votes.float().mean() < 0.5 or inputs[self.held_out[:1]].shape[-1] > FEW_COLUMNS
        if len(self.folds) == 1:
            return self.units.unique(return_inverse=True)[1] % 5, votes
        sizes = torch.tensor([len(fold.val) for fold in self.folds])
        return torch.arange(len(sizes)).repeat_interleave(sizes) % LOO_UP_TO, votes


def spread(rows: Tensor, most: int) -> Tensor:
    """All of `rows`, or `most` of them, evenly spaced."""
    return rows if len(rows) <= most else rows[torch.arange(most) * len(rows) // most]
