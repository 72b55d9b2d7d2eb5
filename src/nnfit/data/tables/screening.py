"""Inputs that would mislead a fit: constants, identifiers, and those that give a target away."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas import Series

from nnfit.data.tables.cells import Floats
from nnfit.data.tables.columns import Column
from nnfit.data.tables.layout import words_of
from nnfit.spec import Target

SAMPLE = 20_000  # rows that the search for a giveaway looks at

_ID_WORDS = {"id", "uid", "uuid", "guid", "idx", "unnamed", "rownames"}
_COUNTER_WORDS = {"no", "nr", "num", "number", "index", "#"}
_RECORD_WORDS = {"row", "record", "serial", "sample", "case", "obs", "run", "part", "ticket", "s"}
# Decimal prefixes; Fahrenheit; inch, foot, mile, knot; pound, ounce; psi, atmosphere, torr;
# pound-force, gravity; horsepower, calorie, gallon; hours; radians.
_FACTORS = np.array(
    [
        *(1e2, 1e3, 1e6, 1.8, 2.54, 25.4, 0.3048, 1.609344, 1.852, 0.45359237, 28.349523),
        *(6.894757, 14.503774, 101.325, 1.333224, 4.448222, 9.80665, 0.7457, 4.184, 3.785412),
        *(3.6, 60, 3600, 180 / np.pi),
    ]
)


@dataclass(frozen=True)
class Doubt:
    reason: str
    certain: bool  # enough to leave the column out; otherwise it is only pointed out


def constant(values: Floats, kind: str) -> str | None:
    """Why the column tells no row from another, if it does not."""
    held = values[~np.isnan(values)]
    if not len(held):
        return "no values"
    ticked = len(held) > 1 and len(held) <= 0.9 * len(values)  # as in a column of "x" and blanks
    flag = ticked and (kind == "category" or held[0] == 1)
    return "constant" if held.min() == held.max() and not flag else None


def is_free_text(cells: Series) -> bool:
    """Whether most rows have a label of their own, as with names and serial numbers."""
    distinct, filled = cells.nunique(), cells.count()
    return bool(distinct > max(20, filled / 2) or distinct == filled >= 5)


def numbers_records(name: str, values: Floats, unnamed: bool) -> bool:
    """Whether whole numbers label records. Even spacing is not enough: set points have it too."""
    if np.nansum(values % 1):
        return False
    words = words_of(name)
    if unnamed:  # as pandas and R write their index
        return len(np.unique(values)) == len(values)
    if name.lower().endswith("id") and counts_rows(values):  # words run together, as in USERID
        return True
    numbered = set(words) <= _COUNTER_WORDS | _RECORD_WORDS
    return bool(words) and (numbered or bool(_ID_WORDS & {words[0], words[-1]}))


def counts_rows(values: Floats) -> bool:
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def gives_away(column: Column, values: Floats, target: Target, answers: Floats) -> Doubt | None:
    """How an input seems to be made from the target, if it does."""
    rows = np.flatnonzero(~np.isnan(answers))
    if len(rows) > SAMPLE:
        rows = np.random.default_rng(0).choice(rows, SAMPLE, replace=False)
    x, y = values[rows], answers[rows]
    if column.kind == "category":
        return _as_label(x, y, target) or (None if target.classes else _bands(y, x, target))
    if column.kind != "number":
        return None
    if not target.classes:
        return _as_quantity(x, y, target)
    # A reading with more values than there are classes may well be what decides the class.
    relabels = Series(x).nunique() <= len(target.classes)
    return (_as_label(x, y, target) if relabels else None) or _bands(x, y, target)


def _as_label(x: Floats, y: Floats, target: Target) -> Doubt | None:
    """Each level always comes with the same answer, too often for chance."""
    levels, answers = pd.factorize(x, use_na_sentinel=False)[0], pd.factorize(y)[0]
    pairs = Series(levels).groupby([levels, answers]).size()
    best = pairs.groupby(level=0).max()
    wrong, guessed_wrong = len(y) - best.sum(), len(y) - np.bincount(answers).max()
    # A level's first row proves nothing. Each further row matches with its answer's share.
    share = np.bincount(answers)[pairs.index.get_level_values(1)] / len(y)
    surprise = -((pairs.to_numpy() - 1) * np.log(share)).sum()
    if surprise < 7 or len(best) > len(y) / 2 or wrong > 0.02 * guessed_wrong:
        return None
    if wrong:
        return Doubt(f"nearly always tells {target.name}", certain=False)
    same = len(best) == answers.max() + 1
    reason = f"is {target.name} under other labels" if same else f"subdivides {target.name}"
    return Doubt(reason, certain=surprise >= 12 and (same or bool(target.classes)))


def _bands(quantity: Floats, label: Floats, target: Target) -> Doubt | None:
    """The labels are ranges of the quantity."""
    ranges = Series(quantity).groupby(label).agg(["min", "max", "count"]).dropna()
    low, high, counts = ranges.sort_values("min").to_numpy().T
    if len(low) > 1 and counts.sum() - counts.max() >= 10 and (high[:-1] < low[1:]).all():
        return Doubt(f"splits {target.name} into ranges with no overlap", certain=False)
    return None


def _as_quantity(x: Floats, y: Floats, target: Target) -> Doubt | None:
    """A sensor has noise and a gain of its own. A conversion has only rounding."""
    x, y = x[~np.isnan(x)], y[~np.isnan(x)]
    if len(x) < 5 or len(np.unique(y)) < 3 or not x.std() * y.std():
        return None
    slope = np.mean((x - x.mean()) * (y - y.mean())) / x.var()
    residuals = y - y.mean() - slope * (x - x.mean())
    if np.abs(residuals).max() <= 3e-7 * y.std():
        same = np.allclose(x, y)
        return Doubt(f"is {target.name}" + (" again" if same else " in other units"), certain=True)
    if residuals.std() > 0.01 * y.std():
        return None
    factor = next((f for f in (*_FACTORS, *1 / _FACTORS) if abs(slope / f - 1) < 0.004), None)
    if factor and np.ptp(y - factor * x) <= 1.001 * (_step(y) + factor * _step(x)):
        offset = np.mean(y - factor * x)
        if factor in (1.8, 1 / 1.8) or abs(offset) <= _step(y) + factor * _step(x):
            return Doubt(f"is {target.name} in other units", certain=True)
    return Doubt(f"predicts {target.name} almost exactly", certain=False)


def _step(values: Floats) -> float:
    """The last decimal place that the values were rounded to."""
    places = (n for n in range(10) if np.allclose(values, values.round(n), rtol=1e-12, atol=0))
    return 10.0 ** -next(places, 10)
