"""What a table's dates do to a fit: whether to validate forward, and whether to feed the trend."""

from dataclasses import replace

import torch
from torch import Tensor

from nnfit.data.dataset import Dataset
from nnfit.data.folds import Fold, Split, spread
from nnfit.evaluation.autocorrelation import residuals, shared_in_time
from nnfit.evaluation.baselines import Baseline
from nnfit.evaluation.gain import is_clearly_lower
from nnfit.evaluation.smoother import smooth
from nnfit.evaluation.splits import time_blocks

FEWEST_ROWS, FEWEST_MOMENTS = 10, 4


def drifting_dates(dataset: Dataset) -> dict[str, Tensor]:
    """The date columns along which simple models' errors are shared, the plainest first. A row
    with no date counts as the earliest, so that it is only trained on."""
    dates = {
        name: days.nan_to_num(-torch.inf)
        for name, days in dataset.dates.items()
        if _orders_rows(days) and not _is_a_ramp(dataset, days)
    }
    if not dates:
        return {}
    rows, timeless = torch.arange(len(dataset.rows)), without_trends(dataset, [*dataset.dates])
    everything = Fold(timeless, rows, rows[:0])
    line = Baseline(Split("none", (), everything)).kept.apply_to(dataset.rows.inputs)
    # A curve that the line misses could hide a drift, and the smoother sees only a sample.
    fits = [(rows, line), *filter(None, [smooth(everything)])]
    errors = [(at, residuals(fit, dataset.rows.targets[at], dataset.spec)) for at, fit in fits]
    shared = {
        name: max(shared_in_time(left, days[at]) for at, left in errors)
        for name, days in dates.items()
    }
    return {name: dates[name] for name in sorted(dates, key=lambda n: -shared[n]) if shared[name]}


def with_helpful_trends(dataset: Dataset) -> Dataset:
    """A network bends freely in time and goes on bending past the last date. So a date's value is
    an input only if it helps going forward."""
    for name in [name for name, kind in dataset.encoder.kinds if kind == "date"]:
        days, without = dataset.dates[name], without_trends(dataset, [name])
        if len(dataset.encoder.kinds) == 1 and not _orders_rows(days):
            break
        if not (_orders_rows(days) and _trend_helps(dataset, without, days)):
            note = f"The trend in {name} is not an input, since it does not help on later rows."
            dataset = replace(without, notes=[*dataset.notes, note])
    return dataset


def without_trends(dataset: Dataset, names: list[str]) -> Dataset:
    encoder = dataset.encoder
    for name in filter(dict(encoder.kinds).__contains__, names):
        encoder = encoder.without_trend(name)
    return replace(dataset, encoder=encoder)


def _trend_helps(dataset: Dataset, without: Dataset, days: Tensor) -> bool:
    """Whether the baseline, fitted on the earlier half, does clearly better on the later with it.

    A random walk often seems to have a trend. So where errors still drift beside it, the trend must
    also halve the error of simply staying at the latest level.
    """
    order = days.argsort(stable=True)[: int(days.isfinite().sum())]  # gaps sort last
    past, later = order.tensor_split(2)
    errors = []
    for each in (dataset, without):
        line = Baseline(Split("none", (), Fold(each, past, later))).kept
        errors.append(residuals(line.apply_to(each.rows.inputs), each.rows.targets, each.spec))
    unit = errors[1][past].abs().mean(dim=0).clamp(min=1e-300)
    errors.append(errors[1] - errors[1][past[-1 - len(past) // 10 :]].mean(dim=0))
    trend, timeless, level = ((left[later] / unit).square().sum(dim=1) for left in errors)
    if not is_clearly_lower(trend, timeless, time_blocks(days[later])):
        return False
    drifts = shared_in_time(errors[0][past], days[past]) > 0
    return not drifts or bool(trend.mean() < level.mean() / 2)


def _orders_rows(days: Tensor) -> bool:
    """Whether there is a past to train on and a future to score."""
    known = days[days.isfinite()]
    if len(known) < max(FEWEST_ROWS, len(days) / 2) or len(known.unique()) < FEWEST_MOMENTS:
        return False
    return int((known < known.median()).sum()) > 1


def _is_a_ramp(dataset: Dataset, days: Tensor) -> bool:
    """Whether an input rises or falls with time and all but settles the target, as in one sweep of
    a calibration. Later rows would then be extrapolations, which say nothing of drift."""
    rows = spread(days.isfinite().nonzero()[:, 0], 2_000)
    y = dataset.rows.targets[rows, :1]
    y = (y - y.mean()) / y.abs().max()
    for x in dataset.numbers(rows).values():
        ranks = torch.stack([each.argsort().argsort() for each in (x, days[rows])]).double()
        if x.isfinite().all() and ranks.corrcoef()[0, 1].abs() > 0.98:
            powers = torch.linalg.vander((x - x.mean()) / x.std(), N=6)
            if (powers @ torch.linalg.lstsq(powers, y).solution - y).var() < 0.01 * y.var():
                return True
    return False
