"""A run's report.html."""

import heapq
import math
from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup

from nnfit.record import Curve, History, Outcome, Record
from nnfit.reports.charts import Mark, band, heatmap, plot
from nnfit.reports.pages import Panel, write_page
from nnfit.reports.palette import BLUE, GREY, INK, ORANGE
from nnfit.reports.scales import Axis
from nnfit.reports.scores import SPLITS, judged_rows, score_tables
from nnfit.reports.terminal import all_clear
from nnfit.reports.text import clipped, number
from nnfit.spec import Target

MAX_MOMENTS = 48  # columns of a layer-by-time picture
MAX_TABULATED_CLASSES = 12
GRADIENT_DECADES = 6


def write_run_report(record: Record, folder: Path) -> None:
    design, optimizer = record.recipe.architecture, record.recipe.optimizer
    facts = {
        "Model": f"{design.name}, {record.metrics.parameters:,} parameters",
        "Optimizer": f"{optimizer.name}, learning rate {optimizer.lr:g}",
        "Validation": record.validation,
        "Engine": record.metrics.engine,
    }
    write_page(
        folder,
        "run.html",
        title=clipped(", ".join(target.name for target in record.spec.targets), 80),
        record=record,
        facts=facts,
        all_clear=all_clear(record),
        tables=score_tables(record),
        sections={
            "The fit": list(_fit_panels(record)),
            "Training": [_losses(record), *_layer_panels(record.history)],
        },
    )


def _fit_panels(record: Record) -> Iterator[Panel]:
    rows = judged_rows(record)
    if record.curve:
        yield _curve(record.curve, record.spec.targets[0], record.baseline_name)
    for target, outcome in zip(record.spec.targets, record.outcomes, strict=False):
        prefix = f"{clipped(target.name, 60)}: " if len(record.outcomes) > 1 else ""
        panels = [_confusion] if target.classes else [_agreement, _residuals]
        for panel in (draw(outcome, target, rows) for draw in panels):
            yield panel._replace(title=prefix + panel.title)


def _curve(curve: Curve, target: Target, baseline_name: str) -> Panel:
    marks = [
        Mark("line", curve.grid, curve.network, BLUE, "network"),
        _points(curve.x, curve.y, INK),
    ]
    if curve.baseline:
        marks.insert(1, Mark("dashes", curve.grid, curve.baseline, ORANGE, baseline_name))
    if curve.lower:
        marks.insert(0, band(curve.grid, curve.lower, curve.upper, BLUE, "90% interval"))
    chart = plot(marks, Axis(curve.input_name), Axis(target.name))
    caption = "The dots are the data. Beyond them, nothing holds the curve in place."
    return Panel("Fitted curve", caption, chart, is_wide=True)


def _agreement(outcome: Outcome, target: Target, rows: str) -> Panel:
    ends = [min(outcome.actual), max(outcome.actual)]
    marks = [Mark("dashes", ends, ends, GREY), _points(outcome.actual, outcome.predicted, BLUE)]
    chart = plot(marks, Axis(f"actual {target.name}"), Axis("predicted"))
    return Panel("Predicted against actual", f"On {rows}. A perfect fit lies on the dashes.", chart)


def _residuals(outcome: Outcome, target: Target, rows: str) -> Panel:
    predicted = outcome.predicted
    residuals = [actual - guess for actual, guess in zip(outcome.actual, predicted, strict=True)]
    zero = Mark("dashes", [min(predicted), max(predicted)], [0, 0], GREY)
    axes = Axis(f"predicted {target.name}"), Axis("actual - predicted")
    chart = plot([zero, _points(predicted, residuals, BLUE)], *axes)
    return Panel("Residuals", f"On {rows}. A good fit leaves no pattern.", chart)


def _points(x: list[float], y: list[float], color: str) -> Mark:
    return Mark("dots" if len(x) <= 60 else "specks", x, y, color)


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
        f"<tr>{head}{''.join(map(_confusion_cell, row, row_shares))}</tr>"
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


def _losses(record: Record) -> Panel:
    history = record.history
    marks = [
        Mark("line", history.epochs, history.curves[f"loss/{split}"], color, SPLITS[split])
        for split, color in (("train", BLUE), ("val", ORANGE))
        if f"loss/{split}" in history.curves
    ]
    if not all(math.isfinite(loss) for mark in marks for loss in mark.y):
        start = number(history.initial_loss, 3)
        caption = f"It was {start} before training. A curve stops where it is no longer finite."
        # A run can diverge before there are two points to join.
        marks += [Mark("dots", mark.x, mark.y, mark.color) for mark in marks]
    elif len(marks) == 2:
        caption = "Where the held-out loss turns upward, the network has begun to fit noise."
    else:
        caption = "With no held-out loss, overfitting would not show here."
    axes = Axis("epoch", log=True), Axis(f"{record.recipe.loss.name} loss", log=True)
    return Panel("Loss", caption, plot(marks, *axes), is_wide=True)


def _layer_panels(history: History) -> Iterator[Panel]:
    """Layers down, time across."""
    if not history.steps:
        return
    last, count = len(history.steps) - 1, min(len(history.steps), MAX_MOMENTS)
    moments = [round(last * column / max(count - 1, 1)) for column in range(count)]
    epochs = history.epochs
    marked = {round((count - 1) * third / 3) for third in range(4)}
    labels = {at: epochs[moments[at]] for at in sorted(marked)}
    ticks = [
        (100 * (at + 0.5) / count, f"{epoch:.2g}" if epoch < 10 else f"{epoch:,.0f}")
        for at, epoch in labels.items()
    ]

    def sampled(group: str, statistic: str) -> list[tuple[str, list[float]]]:
        curves = history.layers(group, statistic).items()
        return [(name, [curve[moment] for moment in moments]) for name, curve in curves]

    def panel(title: str, caption: str, rows: list[tuple[str, list[float]]], color: str) -> Panel:
        if not all(math.isfinite(share) for _, shares in rows for share in shares):
            caption += " Grey is not finite."
        return Panel(title, caption, heatmap(rows, color, ticks, ("epoch", "")), is_wide=True)

    for statistic, title, meaning in (
        ("saturated", "Saturated outputs", "outputs on a flat end of the activation"),
        ("dead", "Dead units", "units that are flat for every row"),
    ):
        if rows := sampled("activations", statistic):
            curves = history.layers("activations", statistic).values()
            worst = max(filter(math.isfinite, (curve[-1] for curve in curves)), default=None)
            caption = f"The share of {meaning}, from pale (none) to dark (all)."
            caption += "" if worst is None else f" The worst layer ends at {worst:.0%}."
            yield panel(title, caption, rows, ORANGE)

    norms = sampled("gradients", "norm")
    if top := max((n for _, curve in norms for n in curve if math.isfinite(n)), default=0):
        rows = [(name, [_depth(norm, top) for norm in curve]) for name, curve in norms]
        caption = f"On a log scale, from dark ({number(top, 3)}) to pale (a millionth of that)."
        yield panel("Gradient norms", caption, rows, BLUE)


def _depth(norm: float, top: float) -> float:
    return 1 + (math.log10(norm) - math.log10(top)) / GRADIENT_DECADES if norm else 0.0
