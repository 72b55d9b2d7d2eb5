"""What makes rows depend on one another, and so which of them have to be held out together."""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from nnfit.data.dataset import Dataset
from nnfit.evaluation.copies import NEAR_ROWS, exact_copies, near_copies
from nnfit.evaluation.outliers import find_outliers
from nnfit.evaluation.set_points import find_set_points

MANY_GROUPS, FEWEST_GROUPS = 20, 5


@dataclass(frozen=True, eq=False)
class Ties:
    """All that steers a split. Each tensor has an entry per row."""

    units: Tensor  # numbered from 0; a unit is never on both sides of a fold
    pinned: Tensor  # rows that every fold trains on, and none scores
    times: Tensor | None = None  # validation then holds out the latest rows
    scope: tuple[str, ...] = ()  # what is new about the rows that the score speaks for
    notes: list[str] = field(default_factory=list)
    are_set_points: bool = False
    links: tuple[str, ...] = ()  # what the rows of a unit have in common

    @classmethod
    def stated(cls, dataset: Dataset) -> Self:
        """Only what the user has said."""
        rows = torch.arange(len(dataset.rows))
        ties = cls(rows, rows < 0)
        if dataset.groups is not None:
            units = _numbered(dataset.groups)
            ties = replace(ties, units=units, scope=("of a new group",), links=("group",))
        return ties if dataset.times is None else ties.in_time(dataset.times)

    @property
    def count(self) -> int:
        return int(self.units.max()) + 1

    def joined(self, labels: Tensor, link: str, note: str, scope: str = "") -> Self:
        """With rows of one label tied too, unless that leaves too few units to hold any out."""
        units = _connected(self.units, _numbered(labels))
        is_too_coarse = _effective(units) < min(3, _effective(self.units)) - 0.5
        if is_too_coarse or units.max() + 1 == self.count:
            return self
        scopes = (*self.scope, scope) if scope else self.scope
        notes, links = [*self.notes, note], (*self.links, link)
        return replace(self, units=units, scope=scopes, notes=notes, links=links)

    def pinning(self, rows: Tensor, *notes: str) -> Self:
        """With these rows, and those tied to them, never held out."""
        pinned = self.pinned | torch.isin(self.units, self.units[rows])
        return replace(self, pinned=pinned, notes=[*self.notes, *notes])

    def in_time(self, times: Tensor, *notes: str) -> Self:
        scope = (*self.scope, "from the time just after those trained on")
        return replace(self, times=times, scope=scope, notes=[*self.notes, *notes])


def find_ties(dataset: Dataset, prints: Tensor) -> Ties:
    """What the user has said, and what the rows show. `prints` are the inputs' fingerprints."""
    ties, copies = Ties.stated(dataset), exact_copies(dataset.encoder, dataset.rows, prints)
    if dataset.groups is None and dataset.times is None:
        ties = _by_set_points(ties, dataset)
        for name in () if ties.are_set_points else _identifiers(dataset):
            note = f"{name} repeats and is not an input, so rows that share it stay in one fold."
            ties = ties.joined(dataset.identifiers[name], name, note, f"of a new {name}")
    count = len(copies) - len(copies.unique())
    ties = ties.joined(copies, "copy", f"Copies of a row stay in its fold: {count:,} found.")
    if ties.are_set_points or dataset.groups is not None:
        return ties
    if len(prints) in NEAR_ROWS:
        distinct = _numbered(prints)
        firsts = _least(torch.arange(len(prints)), distinct)
        sketches = dataset.encoder.sketch(dataset.rows.inputs, firsts)
        if sketches is not None and (clusters := near_copies(sketches)) is not None:
            note = "Near copies of a row stay in its fold."
            ties = ties.joined(clusters[distinct], "near copy", note)
    return _with_far_points(ties, dataset)


def _by_set_points(ties: Ties, dataset: Dataset) -> Ties:
    if (found := find_set_points(dataset)) is None:
        return ties
    note = (
        f"The rows repeat {found.point.max() + 1} set points, which are held out a whole point at "
        "a time, apart from those at the ends."
    )
    ties = replace(ties, units=found.point, scope=("between the set points",), are_set_points=True)
    return replace(ties, links=("set point",)).pinning(found.is_end, note)


def _with_far_points(ties: Ties, dataset: Dataset) -> Ties:
    """Held out, such a point would be a long extrapolation, whose error swamps all the others."""
    targets = [target.name for target in dataset.targets]
    far = [each for each in find_outliers(dataset) if each.column not in targets]
    if not far or len(far) > 3:
        return ties
    notes = [f"Every fold trains on {each.described(dataset)}." for each in far]
    spans = {f"with {o.column} from {o.others[0]:.4g} to {o.others[1]:.4g}": None for o in far}
    ties = ties.pinning(torch.tensor([each.row for each in far]), *notes)
    return replace(ties, scope=(*ties.scope, *spans))


def _identifiers(dataset: Dataset) -> list[str]:
    """The unused columns that name where rows came from, the coarsest first. A column of a few
    common labels describes rows instead, and so does one that bands or renames the target."""
    found = {}
    for name, codes in dataset.identifiers.items():
        groups = _numbered(codes)
        count, effective = int(groups.max()) + 1, _effective(groups)
        is_even = count >= FEWEST_GROUPS and effective >= 0.7 * count
        if effective >= MANY_GROUPS or (is_even and not _bands_the_target(groups, dataset)):
            found[name] = effective
    return sorted(found, key=found.__getitem__)


def _bands_the_target(groups: Tensor, dataset: Dataset) -> bool:
    y, classes = dataset.rows.targets[:, 0], len(dataset.targets[0].classes)
    lows, highs = _least(y, groups), -_least(-y, groups)
    if classes:
        return bool((lows == highs).all()) and len(lows) < 2 * classes
    lows, highs = lows.sort().values, highs[lows.argsort()]
    tiles = (highs - lows).sum() > (y.max() - y.min()) / 2 or (lows == highs).all()
    return bool(tiles and (highs[:-1] <= lows[1:]).all())


def _numbered(labels: Tensor) -> Tensor:
    """Equal labels get one number, counted from 0. Each gap gets its own."""
    if labels.is_floating_point():
        labels = labels.where(~labels.isnan(), -1 - torch.arange(len(labels)).double())
    return labels.unique(return_inverse=True)[1]


def _effective(units: Tensor) -> float:
    """How many units of equal size would be as diverse."""
    return float(1 / (units.bincount() / len(units)).square().sum())


def _least(values: Tensor, groups: Tensor) -> Tensor:
    least = values.new_zeros(int(groups.max()) + 1)
    return least.scatter_reduce(0, groups, values, "amin", include_self=False)


def _connected(first: Tensor, second: Tensor) -> Tensor:
    """Units in which rows that share a number in either, directly or by way of others, meet."""
    units = first
    while True:
        merged = _least(_least(units, second)[second], first)[first]
        if merged.equal(units):
            return _numbered(units)
        units = merged
