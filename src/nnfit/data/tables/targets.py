"""The columns to predict: quantities or classes."""

import re

import numpy as np
from pandas import DataFrame, Series

from nnfit import config
from nnfit.data.tables import labels, numeric
from nnfit.data.tables.cells import Floats, refuse
from nnfit.data.tables.codes import Missing, spell
from nnfit.data.tables.columns import find_kind, read_measurements, stated_types
from nnfit.data.tables.layout import find_column, handle, listing, match_name, several, words_of
from nnfit.data.tables.limits import MAX_CLASSES
from nnfit.errors import UserError
from nnfit.spec import Target

_CLASS_WORDS = {"class", "label", "category", "type", "species", "digit", "cluster", "variety"}
_SCORE_WORDS = {"score", "rating", "quality", "grade", "stars", "count", "number", "num"}


def target_names(frame: DataFrame, options: config.Data) -> list[str]:
    wanted: tuple[config.Column, ...] = several(options.target)
    if not wanted:
        raise UserError(
            f"Name the column to predict with data.target. Choose from: {listing(list(frame))}."
        )
    found = (find_column(frame, name, "data.target") for name in wanted)
    return list(dict.fromkeys(found))


def read_targets(
    frame: DataFrame, options: config.Data, missing: Missing | None = None
) -> tuple[tuple[Target, ...], Floats, list[str]]:
    """The targets, their values or class indices (N, T) with NaN for a gap, and notes."""
    names = target_names(frame, options)
    if frame.empty:
        raise UserError("The table has no rows.")
    read = [_read(frame, name, options, missing or Missing.of(options)) for name in names]
    targets, values, notes = zip(*read, strict=True)
    return targets, np.column_stack(values), [note for some in notes for note in some]


def encode_targets(
    frame: DataFrame,
    targets: tuple[Target, ...],
    options: config.Data,
    missing: Missing | None = None,
) -> Floats:
    """A test table's values of known targets: (N, T), with NaN for a gap."""
    missing = missing or Missing.of(options)
    thousands = numeric.thousands_mark(frame, options.decimal)
    columns = []
    for target in targets:
        name = match_name(target.name, list(frame))
        if name is None:
            raise UserError(f"It has no column {target.name}, only: {listing(list(frame))}.")
        values, words = numeric.read_numbers(frame[name], thousands, missing.words)
        gaps = np.isin(values, missing.codes_for(values))
        if target.classes:
            values = labels.read_labels(frame[name], target.classes, missing.words)
            gaps &= values < 0
            known = f"is not a class of the training rows, which have: {listing(target.classes)}."
            refuse(frame[name], (values < 0) & ~gaps, known)
        else:
            numeric.refuse_words(frame[name], words)
            if not options.decimal:
                numeric.refuse_doubtful(frame[name], values, settable=True)
        columns.append(np.where(gaps, np.nan, values))
    return np.column_stack(columns)


def _read(
    frame: DataFrame, name: str, options: config.Data, missing: Missing
) -> tuple[Target, Floats, list[str]]:
    cells = frame[name]
    by_task: dict[str, config.ColumnKind] = {"regression": "number", "classification": "category"}
    stated = stated_types(frame, options).get(name, by_task.get(options.task))
    kind = find_kind(cells, "number" if stated == "number" else None, missing.words)
    if kind in ("date", "time") and stated != "category":
        raise UserError(f"The target {name} holds {kind}s. Give a column of numbers or labels.")
    values = None
    thousands = numeric.thousands_mark(frame, options.decimal)
    if kind == "number" and stated == "category":
        numbers, words = numeric.read_numbers(cells, thousands, missing.words)
        values = None if words.any() else numbers
    elif kind == "number":
        values = read_measurements(
            cells, thousands, missing.words, stated is not None, handle(frame, name)
        )
    if values is None:
        return *_classes(cells, missing), []
    if stated != "category" and not options.decimal:
        numeric.refuse_doubtful(cells, values, settable=True)

    _, notes = missing.mask_({name: values})
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    _refuse_single(name, [spell(value) for value in distinct[:2]])
    classes = stated == "category" or (stated is None and len(distinct) == 2)
    if stated is None and not classes and len(distinct) <= 30 and not (distinct % 1).any():
        classes = _are_class_codes(name, distinct, counts) and not _is_measured(frame, values)
        taken, other = ("classes", "regression") if classes else ("a quantity", "classification")
        if counts.mean() >= 3:
            notes.append(
                f"{name} has {len(distinct)} whole values, taken as {taken}. "
                f"data.task={other} changes that."
            )
    if classes:
        return *_classes(cells.mask(np.isnan(values)), missing), notes
    return Target(name), values, notes


def _classes(cells: Series, missing: Missing) -> tuple[Target, Floats]:
    name, count = str(cells.name), cells.nunique()
    if count > MAX_CLASSES or count > max(20, cells.count() / 2):
        raise UserError(
            f"The target {name} has {count:,} different labels in {cells.count():,} rows, such as "
            f"{cells.dropna().iloc[0]!r}. Classes have to repeat, and {MAX_CLASSES:,} is the "
            "limit. If it is a quantity, write plain numbers and add data.task=regression."
        )
    classes = labels.in_order(labels.find_levels(cells, missing.words))
    _refuse_single(name, classes)
    return Target(name, classes), labels.read_labels(cells, classes, missing.words)


def _refuse_single(name: str, distinct: list[str] | tuple[str, ...]) -> None:
    if len(distinct) < 2:
        held = f"is always {distinct[0]}" if distinct else "has no values"
        raise UserError(f"The target {name} {held}, so there is nothing to learn.")


def _are_class_codes(name: str, distinct: Floats, counts: np.ndarray) -> bool:
    """Whether a few whole numbers name classes, and are not scores or counts."""
    words = set(words_of(name))
    if words & _SCORE_WORDS or counts.mean() < 3 or re.search(r"[(\[].+[)\]]", name):
        return False  # brackets hold a unit
    if words & _CLASS_WORDS:
        return True
    numbered = distinct[0] in (-1, 0, 1) and np.ptp(distinct) <= len(distinct)  # one may be unused
    # Scores and counts thin out on either side of a peak, and arbitrary codes seldom do.
    peak = counts.argmax()
    slopes = np.diff(counts) / np.sqrt(counts[1:] + counts[:-1])  # in standard errors
    one_peak = (slopes[:peak] > -1).all() and (slopes[peak:] < 1).all()
    graded = len(distinct) >= 5 and one_peak and counts.max() >= 3 * counts.min()
    return bool(numbered and len(distinct) <= 10 and not graded)


def _is_measured(frame: DataFrame, values: Floats) -> bool:
    """Whether some reading follows the values closely, as it follows a calibration's set points."""
    step = len(frame) // 2000 + 1
    target = Series(values[::step])
    for name in frame.columns[:50]:
        reading = Series(numeric.read_numbers(frame[name].iloc[::step], "")[0])
        counts_rows = reading.diff().nunique() == 1
        varied = reading.nunique() > target.nunique() and not counts_rows
        with np.errstate(all="ignore"):
            if varied and reading.count() > 5 and abs(reading.corr(target, min_periods=5)) > 0.99:
                return True
    return False
