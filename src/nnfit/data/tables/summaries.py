"""Closing rows that sum up the rows above them: totals, means, standard deviations."""

import re
from functools import cache
from itertools import islice

import numpy as np
from pandas import DataFrame, Series

from nnfit.data.tables.cells import strings
from nnfit.data.tables.layout import listing
from nnfit.data.tables.numeric import Numerals, number_share, rounding

MOST = 10  # rows in a summary
_LABEL = re.compile(
    r"(?i)((grand |sub)?totals?|sum(me)?|gesamt|mean|average|avg|median|mittelwert|min(imum)?"
    r"|max(imum)?|count|sd|std?\.? ?(dev\.?)?|standard deviation):?"
)


def without_summary(frame: DataFrame, notes: list[str]) -> DataFrame:
    """The numbers have to prove a summary, since a brand can be called Total."""
    names = list(islice((name for name in frame if number_share(frame[name]) >= 0.5), 8))
    # In a long table only a sum would matter, and that stands out from a sample.
    glance = frame.iloc[[*range(0, len(frame), len(frame) // 1000 + 1), *range(len(frame))[-MOST:]]]
    sizes = (np.nan_to_num(np.abs(Numerals(glance[name]).rough())) for name in names)
    if len(frame) > 100_000 and not any(s[-MOST:].max() > 10 * s[: -2 * MOST].max() for s in sizes):
        return frame
    column = cache(lambda name: Numerals(frame[name]).rough())

    def sums_up(row: int, end: int) -> bool:
        """Beside a label, half of the numbers must match. Otherwise all, and hardly by chance."""
        cells = strings(frame.iloc[row].dropna()[:2]).items()
        label = any(_LABEL.fullmatch(c) and c not in frame[n].iloc[:end].values for n, c in cells)
        chance, votes = 1.0, []
        for values in (values for values in map(column, names) if not np.isnan(values[row])):
            above, value = Series(values[:end]), values[row]
            total, spread, slack = above.sum(), above.std(), 0.501 * rounding(values[[row]])
            usual = [total, above.mean(), spread, spread * np.sqrt(1 - 1 / max(above.count(), 1))]
            usual += list(above.agg(["median", "min", "max", "count"])) if label else []
            votes.append(np.isclose(value, usual, 1e-6, slack).any())
            if not (votes[-1] or label):
                return False
            if spread:
                chance *= 1e-5 if abs(value) > 1.5 * above.abs().max() else 8 * slack / spread
        return bool(2 * sum(votes) >= max(len(votes), 1) if label else chance < 1e-4)

    filled = [row for row in range(len(frame))[-MOST:] if frame.iloc[row].count() > 1 and row > 3]
    for place, end in enumerate(filled):
        if all(sums_up(row, end) for row in filled[place:]):
            notes.append(f"Skipped rows that sum up the others: {listing(frame.index[end:])}.")
            return frame.iloc[:end]
    return frame
