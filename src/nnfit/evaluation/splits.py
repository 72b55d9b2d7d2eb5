"""Cutting rows into folds, so that no tie crosses from training rows to held-out ones."""

from itertools import pairwise

import torch
from torch import Tensor

from nnfit import config
from nnfit.data.dataset import Dataset
from nnfit.data.folds import KFOLD_UP_TO, LOO_UP_TO, REFIT_UP_TO, TEN_FOLDS_UP_TO, Fold, Split
from nnfit.errors import UserError
from nnfit.evaluation.ties import Ties

MOST_LOO_ROWS = 1_000
MOST_HELD_OUT = 20_000  # by default: enough to measure an error to about 1%
FEWEST_HELD_OUT = 75  # untied rows, by default. Where that is over a quarter, all take a turn
FEATURE_FOLDS_UP_TO = 2_000  # rows. A backbone's features are far wider than most tables
TIME_BLOCKS = 10  # stretches of time that count as one piece of evidence each


def split(dataset: Dataset, options: config.Validation, ties: Ties | None = None) -> Split:
    """The split ignores the run's seed, so that all jobs of a sweep are scored on the same rows."""
    ties, count = ties or Ties.stated(dataset), len(dataset.rows)
    rows = torch.arange(count)
    everything, is_auto = Fold(dataset, rows, rows[:0]), options.name == "auto"
    is_plain = ties.times is None and ties.count > 0.95 * count
    if options.name == "none" or ties.pinned.all():
        notes = ties.notes[-1:] if options.name != "none" else []
        return Split("none", (), everything, notes=notes, is_plain=is_plain)
    if is_given(dataset, options):
        return _as_given(dataset, ties, is_plain)
    is_cheap = dataset.spec.inputs.is_light
    kind = _choose(dataset, ties) if is_auto else options.name
    share = options.share or min(0.2 if is_cheap else 0.1, MOST_HELD_OUT / count)
    if is_scarce := is_auto and not options.share and share * ties.count < FEWEST_HELD_OUT:
        share = FEWEST_HELD_OUT / ties.count
    is_small = is_auto and is_cheap and count <= TEN_FOLDS_UP_TO
    wanted = options.folds or (3 if dataset.spec.inputs.is_costly else 10 if is_small else 5)
    if ties.times is None:
        name, folds = _at_random(dataset, ties, kind, wanted, share, options.seed)
    else:
        name, folds = _in_time_order(dataset, ties, kind, wanted, share)
    if not folds or any(len(fold.train) < 2 or len(fold.val) < 1 for fold in folds):
        raise UserError(
            f"{count} rows are too few for {name} validation: every fold needs a row to hold out "
            "and two to train on. Try validation=loo or validation=none."
        )
    refit = len(folds) > 1 or (options.refit and (is_cheap or is_scarce) and count <= REFIT_UP_TO)
    held_out = torch.cat([fold.val for fold in folds])
    times = None if ties.times is None else ties.times[held_out]
    return Split(
        name,
        tuple(folds),
        everything if refit else folds[0],
        tied=ties.units[held_out] if times is None else time_blocks(times),
        times=times,
        scope=", ".join(ties.scope),
        notes=ties.notes,
        is_plain=is_plain,
    )


def is_given(dataset: Dataset, options: config.Validation) -> bool:
    """Whether the user's own validation rows are the split. Any other split takes them as rows."""
    return dataset.held_out is not None and options.name in ("auto", "holdout")


def _as_given(dataset: Dataset, ties: Ties, is_plain: bool) -> Split:
    """The user's choice stands, and the scope says how its rows are tied to the training rows."""
    assert dataset.held_out is not None
    rows = torch.arange(len(dataset.rows))
    train, val = rows[~dataset.held_out], rows[dataset.held_out & ~ties.pinned]
    fold, origin = Fold(dataset, train, val), dataset.held_out_from
    if not len(val):
        return Split("none", (), fold, notes=ties.notes, is_plain=is_plain)
    scope = [f"like those in {origin}" if origin else "like the given validation rows"]
    if shared := int(torch.isin(ties.units[val], ties.units[train]).sum()):
        link = " or ".join(ties.links)
        scope.append(f"of which {shared:,} in {len(val):,} have a {link} that was trained on")
    times = None if ties.times is None else ties.times[val]
    if ties.times is not None and ties.times[val].min() < ties.times[train].max():
        times, scope = None, [*scope, "which are not all later than those trained on"]
    tied = ties.units[val] if times is None else time_blocks(times)
    return Split("the given", (fold,), fold, tied, times, ", ".join(scope), ties.notes, is_plain)


def _choose(dataset: Dataset, ties: Ties) -> str:
    count = len(dataset.rows)
    most = FEATURE_FOLDS_UP_TO if dataset.spec.inputs.is_pretrained else KFOLD_UP_TO
    if not dataset.spec.inputs.is_light or count > most:
        most_share = 1 / 2 if dataset.spec.inputs.is_costly else 1 / 4
        return "kfold" if most_share * ties.count < FEWEST_HELD_OUT else "holdout"
    is_few = (ties.count if ties.are_set_points else count) <= LOO_UP_TO
    return "loo" if is_few and ties.times is None else "kfold"


def _at_random(
    dataset: Dataset, ties: Ties, kind: str, folds: int, share: float, seed: int
) -> tuple[str, list[Fold]]:
    """Deal the units that may be held out into folds."""
    rows = torch.arange(len(dataset.rows))
    free = rows[~ties.pinned]
    unit = ties.units[free].unique(return_inverse=True)[1]
    units = int(unit.max()) + 1
    order = torch.randperm(units, generator=torch.Generator().manual_seed(seed))
    labelled = [index for index, target in enumerate(dataset.targets) if target.classes]
    if labelled:  # sorted by class and then dealt in turn, every fold gets its share of each
        labels = dataset.rows.targets[free, labelled[0]]
        label = labels.new_zeros(units).scatter_reduce(0, unit, labels, "amax")
        order = order[label[order].argsort(stable=True)]
    turn = order.argsort()[unit]
    if kind == "holdout":
        held = min(max(round(share * ties.count), 1), units)
        name, masks = (
            f"{held / ties.count:.0%} holdout",
            [(turn * held + units // 2) % units < held],
        )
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
    if ties.count < len(rows):
        name = f"grouped {name}"
    return name, [Fold(dataset, rows[~torch.isin(rows, free[m])], free[m]) for m in masks]


def _in_time_order(
    dataset: Dataset, ties: Ties, kind: str, folds: int, share: float
) -> tuple[str, list[Fold]]:
    """Every fold trains on the past and is scored on what came next."""
    if kind == "loo" or dataset.groups is not None:
        raise UserError("data.time goes with validation=holdout or kfold, and without data.group.")
    assert ties.times is not None
    times, order = ties.times.sort(stable=True)
    starts = [1 - share] if kind == "holdout" else [0.5 + n / folds / 2 for n in range(folds)]
    # A cut moves back to the first row of its moment, so that no moment lies on both sides.
    moments = times[[int(start * len(times)) for start in starts]]
    cuts = [*torch.searchsorted(times, moments).unique().tolist(), len(times)]
    made = []
    for number, (start, stop) in enumerate(pairwise(cuts)):
        past, later = order[:start], order[start:stop]
        # Of the units that lie on both sides, each step holds out its own share.
        is_out = ties.units % max(len(cuts) - 1, 5) == number
        is_out &= torch.isin(ties.units, ties.units[later])
        past = past[~is_out[past]]
        later = later[~torch.isin(ties.units[later], ties.units[past]) & ~ties.pinned[later]]
        if len(past) > 1 and len(later):
            made.append(Fold(dataset, past, later))
    return f"latest {share:.0%}" if kind == "holdout" else f"{len(made)}-step forward", made


def time_blocks(times: Tensor) -> Tensor:
    """A number for each row's stretch of time."""
    return torch.searchsorted(times.sort().values, times) * TIME_BLOCKS // len(times)
