"""Categories and classes: which cells spell the same label."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from pandas import Series

from nnfit.data.tables.cells import NO_LABEL, Floats, plain

_DECIMAL = re.compile(r"[-+]?\d+([.,]\d{0,2}|\.\d+(e[-+]?\d+)?|e[-+]\d+)", re.IGNORECASE)


def find_levels(cells: Series, missing: Collection[str] = ()) -> list[str]:
    """The labels, most frequent first, each in its most frequent spelling."""
    gaps = _gaps(missing)
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for text, count in cells.astype("str").value_counts().items():
        label = _spell(text)
        if label not in gaps:
            counts[spellings.setdefault(_key(label), label)] += count
    return sorted(counts, key=lambda label: (-counts[label], label))


def read_labels(cells: Series, levels: Sequence[str], missing: Collection[str] = ()) -> Floats:
    """Each cell's index among `levels`, with NaN for a gap and -1 for any other label."""
    gaps = _gaps(missing)
    folded = {_key(level).casefold(): index for index, level in enumerate(levels)}
    exact = {_key(level): index for index, level in enumerate(levels)}

    def index(text: str) -> float:
        label = _spell(text)
        key = _key(label)
        return np.nan if label in gaps else exact.get(key, folded.get(key.casefold(), -1))

    codes, distinct = pd.factorize(cells.astype("str"))
    return np.array([*map(index, distinct), np.nan], np.float64)[codes]  # a gap's code is -1


def in_order(levels: Sequence[str]) -> tuple[str, ...]:
    """Numbers by their value, then words. The order never depends on that of the rows."""
    values = pd.to_numeric(Series(levels, dtype="str"), errors="coerce").fillna(np.inf)
    return tuple(level for *_, level in sorted(zip(values, map(_key, levels), levels, strict=True)))


def _gaps(missing: Collection[str]) -> frozenset[str]:
    return NO_LABEL | {_spell(word) for word in missing}


def _spell(text: str) -> str:
    """A column of 1 and 2 becomes 1.0 and 2.0 as soon as it has a gap, so these are the same."""
    text = plain(text)
    if _DECIMAL.fullmatch(text):
        return repr(float(text.replace(",", "."))).removesuffix(".0")
    return text


def _key(label: str) -> str:
    """Case tells apart symbols such as m and M, or Co and CO, but not words."""
    label = label.removesuffix(".") or label
    return label.casefold() if len(label) > 2 or label in ("No", "NO", "Ok", "OK") else label
