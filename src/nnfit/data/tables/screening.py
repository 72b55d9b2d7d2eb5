"""Inputs that would mislead a fit: constants, identifiers, and copies of a target."""

import numpy as np
from pandas import DataFrame, Series, factorize

from nnfit.data.tables.cells import Floats
from nnfit.data.tables.numeric import rounding

# Decimal prefixes; Fahrenheit; inch, foot, mile, knot; pound, ounce; psi, atmosphere, torr;
# pound-force, gravity; horsepower, calorie, gallon; hours; radians.
_FACTORS = [1, 1e2, 1e3, 1e6, 1.8, 2.54, 25.4, 0.3048, 1.609344, 1.852, 0.45359237, 28.349523]
_FACTORS += [6.894757, 14.503774, 101.325, 1.333224, 4.448222, 9.80665, 0.7457, 4.184, 3.785412]
_FACTORS += [3.6, 60, 3600, 180 / np.pi]


def constant(values: Floats, kind: str) -> str | None:
    """Why the column tells no row from another, if it does not."""
    held = values[~np.isnan(values)]
    if not len(held):
        return "no values"
    ticked = len(held) > 1 and len(held) <= 0.9 * len(values)  # as in a column of "x" and blanks
    flag = ticked and (kind == "category" or held[0] == 1)
    return "constant" if held.min() == held.max() and not flag else None


def is_numbering(values: Floats) -> bool:
    """Whether whole numbers could label rows, or a few each: in order, in runs, or all in use."""
    if (values[:100] % 1).any() or (values % 1).any():
        return False
    (distinct, counts), steps = np.unique(values, return_counts=True), np.diff(values)
    if len(distinct) < 20 or counts.mean() > 10:
        return False
    gaps, in_runs = np.diff(distinct), np.count_nonzero(steps) < len(distinct) <= len(values) / 2
    # Set points come in runs too, but evenly spaced, and a short range that recurs may be minutes.
    complete = gaps.max() == 1 and counts.max() <= (3 * counts.min() if len(gaps) > 60 else 1)
    in_order = steps.min() >= 0 and np.median(gaps) < 2
    return bool(complete or in_order or (in_runs and np.ptp(gaps)))


def is_followed(numbers: Floats, answers: Floats, others: DataFrame) -> bool:
    """Whether an answer (N, T), or what the other inputs leave of it, varies with the numbers."""
    known = ((others - others.mean()) / others.std()).fillna(0).assign(_=1.0).to_numpy()
    left = answers - known @ np.linalg.lstsq(known, answers)[0]
    means = DataFrame(np.hstack([answers, left])).groupby(numbers).mean().rank()
    with np.errstate(all="ignore"):
        trend, likeness = means.corrwith(means.index.to_series()), means.corrwith(means.shift())
        return bool(np.fmax(trend.abs(), likeness).max() > np.tanh(3 / np.sqrt(len(means) - 3)))


def is_sorted_by(numbers: Floats, answer: Floats, classes: int) -> bool:
    """Whether the rows were sorted by the answer, and then numbered."""
    steps = np.diff(answer[np.argsort(numbers, kind="stable")])
    # A response that changed by such uneven steps would somewhere step back.
    uneven = np.abs(np.diff(steps)).mean() > 0.7 * np.abs(steps).mean()
    one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(np.count_nonzero(steps) < classes or (uneven and one_way))


def decides(x: Floats, y: Floats) -> bool:
    """Whether each value of `x` always comes with the same class `y`, too often for chance."""
    levels, answers = factorize(x, use_na_sentinel=False)[0], factorize(y)[0]
    pairs = Series(levels).groupby([levels, answers]).size()
    # A level's first row proves nothing. Each further row matches with its answer's share.
    share = np.bincount(answers)[pairs.index.get_level_values(1)] / len(y)
    surprise = -((pairs.to_numpy() - 1) * np.log(share)).sum()
    return bool(len(pairs) == levels.max() + 1 <= len(y) / 2 and surprise >= 12)


def is_conversion(x: Floats, y: Floats) -> bool | None:
    """Whether `y` is `x` in other units, or None if it is not even close to a line through it."""
    x, y = x[~np.isnan(x)], y[~np.isnan(x)]
    if len(np.unique(y)) < 5 or not x.std():
        return None
    slope = np.mean((x - x.mean()) * (y - y.mean())) / x.var()
    if np.std(y - slope * x) > 0.01 * y.std():
        return None
    # A sensor has noise and a gain of its own. A change of units has only rounding.
    factor = min((*_FACTORS, *np.reciprocal(_FACTORS)), key=lambda f: abs(slope / f - 1))
    slack, offsets = 1.001 * (rounding(y) + factor * rounding(x)) + 3e-7 * y.std(), y - factor * x
    scaled = factor in (1.8, 1 / 1.8) or np.isclose(abs(offsets[0]), [0, 273.15], 0, slack).any()
    return bool(scaled and np.ptp(offsets) <= slack and abs(slope / factor - 1) < 0.004)
