"""The panels that set predictions against true values, for a run's report and an evaluation's."""

import heapq
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from nnfit.record import Bin, Detection, Outcome
from nnfit.reports.charts import Mark, band, heatmap, plot, points
from nnfit.reports.pages import Panel
from nnfit.reports.palette import BLUE, GREY, INK, ORANGE
from nnfit.reports.scales import Axis
from nnfit.reports.text import clipped
from nnfit.spec import Spec, Target

MAX_TABULATED_CLASSES = 12


def outcome_panels(
    spec: Spec, outcomes: Sequence[Outcome], rows: str, level: float = 0.9
) -> Iterator[Panel]:
    """`rows` says which they are, as in "held-out rows"."""
    for target, outcome in zip(spec.targets, outcomes, strict=False):
        draws = [_confusion] if target.classes else [_agreement, _residuals]
        panels = [draw(outcome, target, rows) for draw in draws]
        panels += [_coverage(outcome.coverage, target, rows, level)] if outcome.coverage else []
        panels += _detection(outcome.detection, target, rows) if outcome.detection else []
        prefix = f"{clipped(target.name, 60)}: " if len(outcomes) > 1 else ""
        yield from (panel._replace(title=prefix + panel.title) for panel in panels)


def _agreement(outcome: Outcome, target: Target, rows: str) -> Panel:
    ends = [min(outcome.actual), max(outcome.actual)]
    marks = [Mark("dashes", ends, ends, GREY), points(outcome.actual, outcome.predicted, BLUE)]
    chart = plot(marks, Axis(f"actual {target.name}"), Axis("predicted"))
    return Panel("Predicted against actual", f"On {rows}. A perfect fit lies on the dashes.", chart)


def _residuals(outcome: Outcome, target: Target, rows: str) -> Panel:
    predicted = outcome.predicted
    residuals = [actual - guess for actual, guess in zip(outcome.actual, predicted, strict=True)]
    zero = Mark("dashes", [min(predicted), max(predicted)], [0, 0], GREY)
    axes = Axis(f"predicted {target.name}"), Axis("actual - predicted")
    chart = plot([zero, points(predicted, residuals, BLUE)], *axes)
    return Panel("Residuals", f"On {rows}. A good fit leaves no pattern.", chart)


def _coverage(bins: list[Bin], target: Target, rows: str, level: float) -> Panel:
    x, y = [each.predicted for each in bins], [100 * each.share for each in bins]
    # Chance alone moves a share by about this much, and the axis should not make more of it.
    chance = 200 * (level * (1 - level) / bins[0].rows) ** 0.5
    ends, aim = [x[0], x[-1]], 100 * level
    marks = [
        band(ends, [aim - chance] * 2, [min(aim + chance, 100)] * 2, GREY, "within chance"),
        Mark("dashes", ends, [aim, aim], GREY),
        Mark("dots", x, y, BLUE),
    ]
    chart = plot(marks, Axis(f"predicted {target.name}"), Axis("% in their interval"))
    caption = f"On {rows}, in {len(bins)} equal groups. A {aim:g}% interval should hold in each."
    return Panel("Coverage across the range", caption, chart)


def _confusion(outcome: Outcome, target: Target, rows: str) -> Panel:
    names, counts = target.classes, outcome.confusion
    totals = [sum(row) or 1 for row in counts]
    shares = [[cell / total for cell in row] for row, total in zip(counts, totals, strict=True)]
    caption = f"On {rows}, shaded by share of the actual class."
    if len(names) <= MAX_TABULATED_CLASSES:
        chart = _confusion_table(names, counts, shares)
    else:
        titles = "predicted, in the same order", "actual"
        chart = heatmap(list(zip(names, shares, strict=True)), BLUE, [], titles)
        caption += _commonest_mistakes(names, counts)
    return Panel("Confusion matrix", caption, chart, is_wide=True)


def _confusion_table(
    names: tuple[str, ...], counts: list[list[int]], shares: list[list[float]]
) -> Markup:
    heads = [Markup("<th>{}</th>").format(clipped(name, 48)) for name in names]
    body = "".join(
        f"<tr>{head}{''.join(map(_confusion_cell, row, row_shares, strict=True))}</tr>"
        for head, row, row_shares in zip(heads, counts, shares, strict=True)
    )
    top = f"<tr><th><small>actual ↓ predicted →</small></th>{''.join(heads)}</tr>"
    return Markup(f'<div class="scroll"><table class="confusion">{top}{body}</table></div>')


def _confusion_cell(count: int, share: float) -> str:
    ink = "#fff" if share > 0.7 else INK if count else GREY
    return f'<td style="--share:{share:.0%};color:{ink}">{count:,}</td>'


def _commonest_mistakes(names: tuple[str, ...], counts: list[list[int]]) -> str:
    mistakes = (
        (count, actual, predicted)
        for actual, row in enumerate(counts)
        for predicted, count in enumerate(row)
        if count and actual != predicted
    )
    said = "; ".join(
        f"{clipped(names[actual], 30)} taken for {clipped(names[predicted], 30)} ({count:,})"
        for count, actual, predicted in heapq.nlargest(3, mistakes)
    )
    return f" Commonest mistakes: {said}." if said else ""


def _detection(found: Detection, target: Target, rows: str) -> Iterator[Panel]:
    name = f"“{clipped(target.classes[found.label], 30)}”"
    recall, precision, alarm_rate = found.chosen
    rule = (
        "as predicted"
        if found.threshold is None
        else f"from a probability of {found.threshold:.3g}"
    )
    marks = [
        Mark("dashes", [0, 1], [0, 1], GREY),
        Mark("line", [0, *found.alarm_rate], [0, *found.recall], BLUE),
        Mark("dots", [alarm_rate], [recall], ORANGE, rule),
    ]
    caption = f"Finding {name} among {rows}, at every threshold. Guessing lies on the dashes."
    yield Panel("ROC curve", caption, plot(marks, Axis("false alarm rate"), Axis("recall")))
    marks = [
        Mark("dashes", [0, 1], [found.share] * 2, GREY),
        Mark("line", found.recall, found.precision, BLUE),
        Mark("dots", [recall], [precision], ORANGE, rule),
    ]
    caption = (
        f"How often {name} is right, as more of it is found. It is {found.share:.1%} of {rows}."
    )
    yield Panel("Precision and recall", caption, plot(marks, Axis("recall"), Axis("precision")))
    if bins := found.reliability:
        x, y = [each.predicted for each in bins], [each.share for each in bins]
        top = max(*x, *y)
        marks = [Mark("dashes", [0, top], [0, top], GREY), Mark("dots", x, y, BLUE)]
        chart = plot(marks, Axis(f"probability of {name}"), Axis("actual share"))
        yield Panel("Reliability", f"On {rows}. Honest probabilities lie on the dashes.", chart)
