"""An evaluation's report.html."""

import math
from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup

from nnfit.evaluation.results import Breakdown, Checkup
from nnfit.reports import evaluation_text as text
from nnfit.reports.charts import Mark, plot
from nnfit.reports.mistakes import mistake_panels
from nnfit.reports.outcomes import outcome_panels
from nnfit.reports.pages import Panel, write_page
from nnfit.reports.palette import BLUE, GREY, ORANGE
from nnfit.reports.scales import Axis
from nnfit.reports.text import clipped, printable


def write_evaluation_report(checkup: Checkup, folder: Path) -> None:
    evaluation, spec = checkup.evaluation, checkup.spec
    over_time = [evaluation.over_time] if evaluation.over_time else []
    write_page(
        folder,
        "summary.html",
        command="evaluate",
        title=clipped(", ".join(target.name for target in spec.targets), 80),
        headline=evaluation.verdict,
        sentences=filter(None, [*text.details(checkup), evaluation.comparison, *evaluation.notes]),
        facts={"Run": evaluation.run, "Rows": f"{evaluation.rows:,} of {evaluation.input}"},
        tables=[_html(table) for table in text.overall_tables(checkup)],
        sections={
            "Over time": [panel for each in over_time for panel in _panels(checkup, each)],
            "By group": [panel for each in evaluation.by_group for panel in _panels(checkup, each)],
            "The fit": list(outcome_panels(spec, checkup.outcomes, "these rows", checkup.level)),
            "Mistakes": list(mistake_panels(spec, checkup.mistakes, "these rows")),
        },
    )


def _panels(checkup: Checkup, breakdown: Breakdown) -> Iterator[Panel]:
    """The error of each slice as a chart, and then all its scores as a table."""
    key, name = next(iter(text.measures(checkup.target).items()))
    slices, claimed = breakdown.slices, checkup.evaluation.claimed
    errors, places = [checkup.of_target(each.scores)[key] for each in slices], range(len(slices))
    marks = [
        Mark("line", [0, 0], [-0.5, len(slices) - 0.5], GREY),
        Mark("dots", errors, places, BLUE),
    ]
    if claimed:
        claim = checkup.of_target(claimed)[key]
        marks.insert(1, Mark("dashes", [claim, claim], marks[0].y, GREY, "claimed"))
    if any(each.worse for each in slices):
        worse = [e if each.worse else math.nan for e, each in zip(errors, slices, strict=True)]
        marks.append(Mark("dots", worse, places, ORANGE, "clearly above the claim"))
    chart = plot(marks, Axis(name), Axis(names=[each.name for each in slices]))
    table = _html(text.breakdown_table(checkup, breakdown))
    yield Panel(f"Error by {clipped(breakdown.column, 60)}", "", chart + table, is_wide=True)


def _html(table: text.Table) -> Markup:
    def row(cells: list[str], tag: str) -> Markup:
        inner = (Markup(f"<{tag}>{{}}</{tag}>").format(printable(cell)) for cell in cells[1:])
        return Markup("<tr><th>{}</th>{}</tr>").format(cells[0], Markup().join(inner))

    rows = row(table[0], "th") + Markup().join(row(cells, "td") for cells in table[1:])
    return Markup('<div class="scroll"><table class="scores">{}</table></div>').format(rows)
