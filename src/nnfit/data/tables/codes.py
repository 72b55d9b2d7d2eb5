"""Numbers such as -200 or 9999 that stand for a gap.

A suspect lies far out at an end of its column, across a gap that the spacing of the other values
does not explain. That alone proves nothing: a set point of -200 lies there too.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain

import numpy as np

from nnfit.data.tables.cells import Floats, Mask

# What is written where there is no reading: a field full of nines, or a type's largest value.
_FILLER = re.compile(r"-?99+(\.9+)?|-999\.25|-?3276[78]|65535|-?214748364[78]|-?[\d.]+e\+3\d")


def stated_codes(missing: Collection[str]) -> tuple[float, ...]:
    numbers = (word for word in missing if re.fullmatch(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", word))
    return tuple(sorted(map(float, numbers)))


def holding(values: Floats, codes: Collection[float]) -> Mask:
    """Which values are codes. In float32, -999.9 is -999.900024."""
    return np.isin(values, [*codes, *(float(np.float32(c)) for c in codes if abs(c) < 3e38)])


def spell(value: float) -> str:
    single = abs(value) < 3e38 and value % 1 != 0 and float(np.float32(value)) == value
    return f"{float(str(np.float32(value))) if single else value:.12g}"


def is_filler(value: float) -> bool:
    return bool(_FILLER.fullmatch(spell(value)))


def find_suspects(columns: dict[str, Floats]) -> tuple[dict[str, list[float]], set[float]]:
    """Each column's suspects, and those proved to be codes by filling three columns of a row."""
    ends = Counter(end for values in columns.values() for end in set(_ends(values)))
    common = {end for end, count in ends.items() if count > 2}
    suspects = {name: list(_suspects(values, common)) for name, values in columns.items()}
    holders = {v: [n for n in columns if v in suspects[n]] for v in chain(*suspects.values())}
    filled = {v: np.sum([holding(columns[n], [v]) for n in some], 0) for v, some in holders.items()}
    return suspects, {value for value, counts in filled.items() if counts.max() > 2}


def stands_out(rows: Mask, values: Floats) -> bool:
    """Whether another column's mean in these rows differs from its mean in the rest."""
    inside, outside = (part[~np.isnan(part)] for part in (values[rows], values[~rows]))
    if not len(inside) or not len(outside):
        return False
    error = outside.std() * np.sqrt(1 / len(inside) + 1 / len(outside))
    return bool(abs(inside.mean() - outside.mean()) > 3 * error)


def lies_apart(value: float, values: Floats, far: bool = False) -> bool:
    """Whether a value lies apart from the others of a column, which need not hold it."""
    rest = np.unique(values[~holding(values, [value]) & ~np.isnan(values)])
    if len(rest) < 2:
        return False
    near = rest[:10] if value < rest[0] else rest[-10:]
    gap, spread = max(rest[0] - value, value - rest[-1]), rest[-1] - rest[0]
    spacing = (near[-1] - near[0]) / (len(near) - 1)
    apart = gap > 3 * spacing and (value < 0 <= rest[0] or gap > spread / 2)
    # A long upper tail is common in real data, so a high value has to be further out.
    return bool(apart and (not far or gap > 3 * spread or (value < 0 and gap > 5 * spacing)))


def _ends(values: Floats) -> list[float]:
    """The extremes. Zero is left out, since it is common, and is a value."""
    ends = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    return [float(end) for end in ends if 0 < abs(end) < np.inf]


def _suspects(values: Floats, common: Collection[float]) -> Iterator[float]:
    if not any(v in common or is_filler(v) or (values == v).sum() > 1 for v in _ends(values)):
        return
    rest, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    repeated = counts >= 2 * np.median(counts)
    # A logger may have a few codes at one end, and those at one end hide those at the other.
    for sign, count in [(sign, count) for sign in (1, -1, 1) for count in (3, 2, 1)]:
        outer, inner = np.split(np.arange(len(rest))[::sign], [count])
        # With few values, or mostly one, the tail is too poorly sampled to tell by repeats.
        dense = len(inner) >= 5 and 2 * counts[inner].max() <= counts[inner].sum()
        pairs = zip(rest[outer], repeated[outer], strict=True)
        marked = all(
            v and (is_filler(v) or (dense and (v in common or often))) for v, often in pairs
        )
        if marked and len(inner) and lies_apart(rest[outer[-1]], rest[inner], far=True):
            yield from (float(spell(value)) for value in rest[outer])
            kept = inner[::sign]
            rest, counts, repeated = rest[kept], counts[kept], repeated[kept]
