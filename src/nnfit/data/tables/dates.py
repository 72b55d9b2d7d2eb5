"""Dates as days since 1970, and times of day as a share of a day."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas import Series

from nnfit.data.tables.cells import MONTH, Floats, present, sample

DOTTED = r"\s*\d\d?\."  # as in 01.02.2024, which nearly nobody writes with the month first
_YEAR_LAST = r"^(\d\d?)[-./] ?(\d\d?)[-./] ?(\d{4}|\d\d)\b"
_DATE = rf"(?i)^\d{{4}}-\d\d|^\d{{8}}(?:T|$)|^\d{{4}}$|^(?:\w+,? )?(?:\d+\w*[-. ]+)?{MONTH}[-, ]+\d"
_TIME = r"(?i)^(\d{1,3})(?::([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?|\.([0-5]\d)\.([0-5]\d)) ?([ap]m)?$"


def calendar_kind(cells: Series, missing: Collection[str] = (), least: float = 0.8) -> str | None:
    """Either "date" or "time", if more than `least` of the cells hold one or the other."""
    cells = present(sample(cells, 200), missing).dropna()
    if cells.str.contains(r"\d\D+\d|\d{4}").sum() <= least * len(cells):
        return None
    dates = np.isfinite(read_dates(cells)).any(axis=0).mean()
    times = np.isfinite(read_times(cells)).mean()
    return None if max(dates, times) <= least else "date" if dates >= times else "time"


def read_dates(text: Series) -> Floats:
    """Each date with the month first and with the day first, or NaN: (2, N). Zones become UTC."""
    if text.dtype.kind == "M" or text.dropna().str.fullmatch(r"\d{4}-\d\d-\d\d[ T\d:]*").all():
        return np.tile(_days(text), (2, 1))
    if not text.str.match(_YEAR_LAST).any():
        return np.tile(_parse(text), (2, 1))
    for pattern, replacement in (
        (r"^(\d\d?[-./]\d\d?[-./])([0-5]\d|6[0-8])\b", r"\1#20\2"),  # the century, as strptime
        (r"^(\d\d?[-./]\d\d?[-./])(\d\d)\b", r"\1#19\2"),
        ("#", ""),
    ):
        text = text.str.replace(pattern, replacement, regex=True)
    orders = (text.str.replace(_YEAR_LAST, iso, regex=True) for iso in (r"\3-\1-\2", r"\3-\2-\1"))
    return np.stack([_parse(iso) for iso in orders])


def day_comes_first(readings: Floats) -> bool | None:
    """The order that the dates show, by those such as 13/02/2024 that have only one reading."""
    month_first, day_first = (np.isfinite(readings) & np.isnan(readings[::-1])).sum(axis=1)
    return bool(day_first >= month_first) if day_first or month_first else None


def read_times(text: Series) -> Floats:
    """The values, with NaN for gaps and words."""
    codes, distinct = pd.factorize(text)
    parts = Series(distinct, dtype="str").str.replace(",", ".").str.extract(_TIME)
    clock = parts.iloc[:, :5].astype(float)
    half = parts[5].str.lower()
    hours = clock[0].mask(half.notna(), clock[0] % 12 + 12 * (half == "pm"))
    seconds = 3600 * hours + clock.iloc[:, 1:].fillna(0) @ np.array([60, 1, 60, 1])
    return np.append(seconds.to_numpy(np.float64) / 86_400, np.nan)[codes]  # a gap's code is -1


def periods(values: Floats, kind: str) -> tuple[float, ...]:
    """The cycles, in days, that the values repeat and are fine enough to show."""
    if kind not in ("date", "time") or len(values := np.unique(values[~np.isnan(values)])) < 3:
        return ()
    if kind == "time":
        return (1.0,) if 0.75 < np.ptp(values) < 1 else ()  # round the clock, and not a duration
    return tuple(
        period
        for period, repeats in ((1.0, 3), (7.0, 4), (365.25, 2))
        if np.ptp(values) >= repeats * period and np.median(np.diff(values)) < period / 2
    )


def _parse(iso: Series) -> Floats:
    for pattern, replacement in (
        (r"^(\d{4})[-./年] ?(\d\d?)[-./月] ?(\d\d?)日?", r"\1-\2-\3"),
        (r"-(\d)\b", r"-0\1"),
        (r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3"),
    ):
        iso = iso.str.replace(pattern, replacement, regex=True)
    iso = iso.where(iso.str.contains(_DATE) & ~iso.str.match(r"\d{4}-(?:1[3-9]|[2-9]\d)"))
    days = _days(iso)
    # Month names and AM or PM take the slow parser.
    worded = np.isnan(days) & iso.str.contains(r"[A-Za-z]{2}").to_numpy(bool)
    worded &= iso.str.contains(r"\d\D+\d\d|\d{4}").to_numpy(bool)  # "May 3" has no year
    days[worded] = _days(iso[worded], "mixed")
    return days


def _days(text: Series, form: str = "ISO8601") -> Floats:
    moments = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    stamps = moments.dt.tz_localize(None).to_numpy("datetime64[us]")
    return (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")
