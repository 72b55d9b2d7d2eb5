"""Importances and effect curves, for a page, the terminal and CSV files."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nnfit.record import Effect, Explanation, Importance
from nnfit.reports.charts import Mark, band, plot
from nnfit.reports.pages import Panel, write_page
from nnfit.reports.palette import BLUE, GREY
from nnfit.reports.scales import Axis, rounded
from nnfit.reports.text import clipped, count, paragraph, printable, table
from nnfit.runs.folder import REPORT
from nnfit.spec import Spec

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_SHOWN = 15  # importances
MAX_NAMED = 4  # columns of a group


def write_explanation_report(
    explanation: Explanation, spec: Spec, source: Path, notes: Sequence[str], folder: Path
) -> None:
    write_page(
        folder,
        "summary.html",
        command="explain",
        title=clipped(", ".join(target.name for target in spec.targets), 80),
        headline=_headline(explanation),
        facts={"Rows": f"{explanation.rows:,} of {source}"},
        sentences=notes,
        tables=[],
        sections={"What matters": list(explanation_panels(explanation, "rows"))},
    )


def explanation_panels(explanation: Explanation, rows: str) -> Iterator[Panel]:
    shown = explanation.importances[:MAX_SHOWN]
    caption = (
        f"The rise in {explanation.measure} when a column is shuffled among {explanation.rows:,} "
        f"{rows}, with its 95% range. It shows what the model relies on, not what causes what. "
    )
    if groups := [_named(each.columns) for each in shown if each.columns[1:]]:
        caption += f"Nearly alike, and so changed together: {'; '.join(groups)}. "
    rest = sum(len(each.columns) for each in explanation.importances[MAX_SHOWN:])
    if rest := rest + explanation.unmeasured:
        caption += f"Not shown: {count(rest, 'more column')}."
    ranges = [(each.rise, each.lower, each.upper) for each in shown]
    marks = [Mark("dashes", [0, 0], [-0.5, len(shown) - 0.5], GREY), *_ranges(ranges)]
    axes = Axis(f"rise in {explanation.measure}"), Axis(names=[_short(each) for each in shown])
    yield Panel("Importance", caption, plot(marks, *axes), is_wide=True)
    yield from map(_effect, explanation.effects)


def explanation_summary(explanation: Explanation, notes: Sequence[str], folder: Path) -> str:
    rows = [
        [_short(each), *(rounded(value) for value in (each.rise, each.lower, each.upper))]
        for each in explanation.importances[:MAX_SHOWN]
    ]
    header = ["column", f"rise in {explanation.measure}", "from", "to"]
    blocks = [
        "\n".join(paragraph(note, "Note: ") for note in notes),
        table([header, *rows], "<>>>"),
        paragraph(_headline(explanation)),
        printable(f"Report: {folder / REPORT}"),
    ]
    return "\n\n".join(filter(None, blocks))


def importance_frame(explanation: Explanation) -> DataFrame:
    """A row per column. The columns of a group share their figures, and `group` is its first."""
    from pandas import DataFrame

    rows = [
        (name, each.rise, each.lower, each.upper, each.columns[0] if each.columns[1:] else None)
        for each in explanation.importances
        for name in each.columns
    ]
    return DataFrame(rows, columns=["column", "importance", "lower", "upper", "group"])


def effects_frame(explanation: Explanation) -> DataFrame:
    from pandas import DataFrame

    rows = [
        (effect.column, label, effect.output, *values)
        for effect in explanation.effects
        for label, *values in zip(effect.labels, effect.y, effect.lower, effect.upper, strict=True)
    ]
    return DataFrame(rows, columns=["column", "value", "output", "prediction", "lower", "upper"])


def _headline(explanation: Explanation) -> str:
    clear = [each.columns for each in explanation.importances if each.lower > 0]
    if not clear:
        return (
            "No column clearly matters: the error on these rows hardly rises when one is shuffled."
        )
    names = [_named(columns, together=True) for columns in clear[:3]]
    return f"The model relies most on {', then '.join(names)}."


def _effect(effect: Effect) -> Panel:
    caption = "The mean prediction as it changes. For 8 rows in 10 the change lies "
    if effect.kind == "category":
        ranges = list(zip(effect.y, effect.lower, effect.upper, strict=True))
        chart = plot(_ranges(ranges), Axis(effect.output), Axis(names=effect.labels))
        return Panel(clipped(effect.column, 60), f"{caption}within the line.", chart)
    x, title = effect.x, effect.column
    if effect.kind == "date":
        x, title = [day - x[0] for day in x], f"days after {effect.labels[0]}"
    elif effect.kind == "time":
        x, title = [24 * share for share in x], "hour of the day"
    marks = [band(x, effect.lower, effect.upper, BLUE), Mark("line", x, effect.y, BLUE)]
    chart = plot(marks, Axis(title), Axis(effect.output))
    return Panel(clipped(effect.column, 60), f"{caption}within the band.", chart)


def _ranges(rows: Sequence[tuple[float, float, float]]) -> list[Mark]:
    """For each row of a chart, a dot at its first value, and a line between the other two."""
    x = [end for _, lower, upper in rows for end in (lower, upper, math.nan)]
    lines = Mark("line", x, [index // 3 for index in range(len(x))], BLUE)
    return [lines, Mark("dots", [row[0] for row in rows], range(len(rows)), BLUE)]


def _short(importance: Importance) -> str:
    first, *rest = importance.columns
    return f"{clipped(first, 18)} +{len(rest)}" if rest else first


def _named(columns: Sequence[str], together: bool = False) -> str:
    first, *rest = [clipped(name, 40) for name in columns[:MAX_NAMED]]
    rest += [f"{len(columns) - MAX_NAMED:,} more"] if columns[MAX_NAMED:] else []
    return f"{first} (with {', '.join(rest)})" if together and rest else ", ".join([first, *rest])
