"""The columns to predict: quantities or classes."""

import numpy as np
from pandas import DataFrame, Series, to_numeric

from nnfit.data.tables import codes, labels
from nnfit.data.tables.cells import Floats, refuse, sample
from nnfit.data.tables.gaps import Gaps
from nnfit.data.tables.layout import listing
from nnfit.data.tables.limits import MAX_CLASSES
from nnfit.data.tables.numeric import number_share
from nnfit.data.tables.survey import Survey
from nnfit.errors import UserError
from nnfit.spec import Target


def target_names(survey: Survey) -> list[str]:
    if names := survey.named("target"):
        return names
    choices = listing(list(survey.frame))
    raise UserError(f"Name the column to predict with data.target. Choose from: {choices}.")


def read_targets(survey: Survey, names: list[str]) -> tuple[tuple[Target, ...], Floats]:
    """The targets, and their values or class indices (N, T) with NaN for a gap."""
    task = {"regression": "number", "classification": "category"}.get(survey.options.task)
    stated = {name: survey.types.get(name, task) for name in names}
    for name, kind in stated.items():
        if kind != "category" or number_share(survey.frame[name]) == 1:
            survey.read(name, "number" if kind == "number" else None)
    gaps = Gaps(survey)
    for name, kind in stated.items():
        gaps.settle_target(name, kind == "number")
    targets, values = zip(*(_read(survey, *pair) for pair in stated.items()), strict=True)
    gaps.settle_inputs(indicators(targets, answers := np.column_stack(values)))
    return targets, answers


def indicators(targets: tuple[Target, ...], answers: Floats) -> list[Floats]:
    """The targets as quantities: each as it is, or 1 and 0 for each of its first classes."""
    return [
        np.where(np.isnan(answer), np.nan, answer == index) if target.classes else answer
        for target, answer in zip(targets, answers.T, strict=True)
        for index in range(min(max(target.width - 1, 1), 10))
    ]


def _read(survey: Survey, name: str, stated: str | None) -> tuple[Target, Floats]:
    if name not in survey.columns:
        return _classes(survey, survey.frame[name])
    kind, values = survey.columns.pop(name).kind, survey.values.pop(name)
    if kind != "number":
        raise UserError(f"The target {name} holds {kind}s. Give a column of numbers or labels.")
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    classes = stated == "category" or len(distinct) < 2 or (not stated and len(distinct) == 2)
    if not (stated or classes or len(distinct) > 30 or (distinct % 1).any()) and counts.mean() >= 3:
        classes = _are_class_codes(distinct, counts, values, survey)
        taken, other = ("classes", "regression") if classes else ("a quantity", "classification")
        note = f"{name} has {len(distinct)} whole values, taken as {taken}."
        survey.notes.append(f"{note} data.task={other} changes that.")
    if classes:
        return _classes(survey, survey.frame[name].mask(np.isnan(values)))
    return Target(name), values


def _classes(survey: Survey, cells: Series) -> tuple[Target, Floats]:
    name, counts, said = str(cells.name), labels.count_labels(cells), survey.options.missing
    if len(counts) > min(MAX_CLASSES, max(20, counts.total() / 2)):
        raise UserError(
            f"The target {name} has {len(counts):,} different labels in {counts.total():,} rows, "
            f"such as {next(iter(counts))[:60]!r}. Classes have to repeat, and {MAX_CLASSES:,} is "
            "the limit. If it is a quantity, write plain numbers and add data.task=regression."
        )
    if (kept := labels.doubtful_gaps(counts, survey.missing)) and said is None and not survey.typed:
        fix = f"data.missing=[] keeps it, and \"data.missing=['{kept[0]}']\" drops those rows."
        refuse(cells, (cells == kept[0]).to_numpy(), f"may be a class or a gap. {fix}")
    classes = survey.levels(name, counts, ["NA", *kept] if said == () else kept)
    if len(classes) < 2:
        held = f"is always {classes[0]}" if classes else "has no values"
        raise UserError(f"The target {name} {held}, so there is nothing to learn.")
    # The classes have their own type or, from a text file, the one that pandas would give them.
    target, numbers = Target(name, classes), to_numeric(Series(classes), errors="coerce")
    if not (survey.typed and all(isinstance(cell, str) for cell in sample(cells))):
        if sorted(map(str.lower, classes)) == ["false", "true"]:
            target = Target(name, classes, "bool")
        elif tuple(str(number).removesuffix(".0") for number in numbers) == classes:
            target = Target(name, classes, "float" if (numbers % 1).any() else "int")
    return target, labels.read_labels(cells, classes, survey.missing)


def _are_class_codes(distinct: Floats, counts: np.ndarray, values: Floats, survey: Survey) -> bool:
    """Whether a few whole numbers name classes, and are not scores, counts or set points."""
    # Scores and counts thin out on either side of a peak, and arbitrary codes seldom do.
    peak = counts.argmax()
    slopes = np.diff(counts) / np.sqrt(counts[1:] + counts[:-1])  # in standard errors
    one_peak = (slopes[:peak] > -1).all() and (slopes[peak:] < 1).all()
    if len(distinct) >= 5 and one_peak and counts.max() >= 3 * counts.min():
        return False
    y = Series(values[:: (step := len(values) // 5000 + 1)])
    numbers = [name for name, column in survey.columns.items() if column.kind == "number"][:100]
    x = DataFrame({name: survey.values[name][::step] for name in numbers}, y.index)
    x = x.loc[:, (x.nunique() > len(distinct)) & (x.diff().nunique() > 1)]
    if (x.corrwith(y).abs() > 0.99).any():  # as a reading follows the set points of a calibration
        return False
    # Along a scale, neighbouring values have inputs that are alike. `unlike` is 1 where none are.
    means = ((x - x.mean()) / x.std()).groupby(y).mean()
    signal = means.var().sum()
    unlike = means.diff().pow(2).mean().sum() / (2 * signal) if signal else 1
    if distinct[0] in (-1, 0, 1) and np.ptp(distinct) <= len(distinct):  # one may be unused
        return len(distinct) <= 10 or bool(unlike > 0.5)
    told_apart = signal > 10 * x.shape[1] * np.mean(step / counts)
    return codes.is_filler(distinct[-1]) or bool(told_apart and unlike > 0.9)
