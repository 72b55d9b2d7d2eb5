"""Dates as days since 1970, and times of day as a share of a day."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd
from pandas import Series

from nnfit.data.tables.cells import MONTH, Floats, Mask, present, refuse, sample

_YEAR_LAST = r"^(\d\d?)[-./] ?(\d\d?)[-./] ?(\d{4}|\d\d)\b"
_YEAR_FIRST = r"^(\d{4})[-./年] ?(\d\d?)[-./月] ?(\d\d?)日?"
_DATE = rf"(?i)^\d{{4}}-\d\d|^\d{{8}}(?:T|$)|^\d{{4}}$|^(?:\w+,? )?(?:\d+\w*[-. ]+)?{MONTH}[-, ]+\d"
_TIME = r"(?i)^(\d{1,3})(?::([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?|\.([0-5]\d)\.([0-5]\d)) ?([ap]m)?$"


def calendar_kind(
    cells: Series, missing: Collection[str] = (), least: float = 0.8
) -> Literal["date", "time"] | None:
    """Which of the two the column holds, if more than `least` of its cells hold either."""
    cells = sample(cells, 200)
    readings = (read_dates(cells, order, missing)[0] for order in (True, False))
    dates = max(np.isfinite(days).sum() for days in readings)
    times, words = read_times(cells, missing)
    count = np.isfinite(times).sum()
    if max(dates, count) <= least * (count + words.sum()):
        return None
    return "date" if dates >= count else "time"


def day_comes_first(cells: Series, default: bool | None) -> bool | None:
    """The order in dates like 01/02/2024: the one that the cells show, or else `default`."""
    if pd.api.types.is_datetime64_any_dtype(cells):
        return default
    text = present(cells.drop_duplicates())
    text = text[text.str.contains(_YEAR_LAST.replace("(", "(?:"))]
    first, second, _ = text.str.extract(_YEAR_LAST).astype(float).to_numpy().T
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    if default is None and len(text) and text.str.match(r"\d+\.").all():
        return True  # nobody writes the month first with dots
    if default is None:
        problem = (
            "may have the day or the month first. Train with data.dayfirst=true or "
            "data.dayfirst=false, or write dates as 2024-01-31."
        )
        refuse(text, first != second, problem)
    return default


def read_dates(
    cells: Series, dayfirst: bool | None, missing: Collection[str] = ()
) -> tuple[Floats, Mask]:
    """The values, with NaN for gaps and words, and which cells were words. Zones become UTC."""
    if pd.api.types.is_datetime64_any_dtype(cells):
        return _days(pd.to_datetime(cells, utc=True)), np.zeros(len(cells), bool)
    text = present(cells, missing)
    iso = text
    for pattern, replacement in (
        (r"^(\d\d?[-./]\d\d?[-./])([0-5]\d|6[0-8])\b", r"\1#20\2"),  # the century, as strptime
        (r"^(\d\d?[-./]\d\d?[-./])(\d\d)\b", r"\1#19\2"),
        ("#", ""),
        (_YEAR_LAST, r"\3-\2-\1" if dayfirst else r"\3-\1-\2"),
        (_YEAR_FIRST, r"\1-\2-\3"),
        (r"-(\d)\b", r"-0\1"),
        (r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3"),
    ):
        iso = iso.str.replace(pattern, replacement, regex=True)
    iso = iso.where(iso.str.contains(_DATE))
    days = _days(pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=True))
    # Month names and AM or PM take the slow parser. It would read 2024-13-01 as 13 January.
    worded = np.isnan(days) & iso.str.contains(r"[A-Za-z]{2}").to_numpy(bool)
    worded &= iso.str.contains(r"\d\D+\d\d|\d{4}").to_numpy(bool)  # "May 3" has no year
    days[worded] = _days(pd.to_datetime(iso[worded], format="mixed", errors="coerce", utc=True))
    return days, text.notna().to_numpy() & np.isnan(days)


def read_times(cells: Series, missing: Collection[str] = ()) -> tuple[Floats, Mask]:
    """The values, with NaN for gaps and words, and which cells were words."""
    codes, distinct = pd.factorize(present(cells, missing))
    parts = Series(distinct, dtype="str").str.replace(",", ".").str.extract(_TIME)
    clock = parts.iloc[:, :5].astype(float)
    half = parts[5].str.lower()
    hours = clock[0].mask(half.notna(), clock[0] % 12 + 12 * (half == "pm"))
    seconds = 3600 * hours + clock.iloc[:, 1:].fillna(0) @ np.array([60, 1, 60, 1])
    shares = np.append(seconds.to_numpy(np.float64) / 86_400, np.nan)[codes]  # a gap's code is -1
    return shares, (codes >= 0) & np.isnan(shares)


def periods(values: Floats, kind: str) -> tuple[float, ...]:
    """The cycles, in days, that the values repeat and are fine enough to show."""
    values = np.unique(values[~np.isnan(values)])
    if len(values) < 3:
        return ()
    if kind == "time":
        return (1.0,) if 0.75 < np.ptp(values) < 1 else ()  # round the clock, and not a duration
    return tuple(
        period
        for period, repeats in ((1.0, 3), (7.0, 4), (365.25, 2))
        if np.ptp(values) >= repeats * period and np.median(np.diff(values)) < period / 2
    )


def _days(moments: Series) -> Floats:
    stamps = moments.dt.tz_localize(None).to_numpy("datetime64[us]")
    return (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")
