"""A run's report.html."""

import math
from collections.abc import Iterator
from pathlib import Path

from nnfit.record import CurvePlot, History, Record
from nnfit.reports.charts import Mark, band, heatmap, plot, points
from nnfit.reports.explanation import explanation_panels
from nnfit.reports.mistakes import mistake_panels
from nnfit.reports.outcomes import outcome_panels
from nnfit.reports.pages import Panel, write_page
from nnfit.reports.palette import BLUE, INK, ORANGE
from nnfit.reports.scales import Axis
from nnfit.reports.scores import SPLITS, judged_rows, score_tables
from nnfit.reports.terminal import all_clear
from nnfit.reports.text import clipped, number
from nnfit.spec import Target

MAX_MOMENTS = 48  # columns of a layer-by-time picture
GRADIENT_DECADES = 6


def write_run_report(record: Record, folder: Path) -> None:
    design, optimizer = record.recipe.architecture, record.recipe.optimizer
    found = record.explanation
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
            "Mistakes": list(mistake_panels(record.spec, record.mistakes, "held-out rows")),
            "What matters": list(explanation_panels(found, "held-out rows")) if found else [],
            "Training": [_losses(record), *_layer_panels(record.history)],
        },
    )


def _fit_panels(record: Record) -> Iterator[Panel]:
    if record.curve:
        yield _curve(record.curve, record.spec.targets[0], record.baseline_name)
    yield from outcome_panels(record.spec, record.outcomes, judged_rows(record))


def _curve(curve: CurvePlot, target: Target, baseline_name: str) -> Panel:
    marks = [
        Mark("line", curve.grid, curve.network, BLUE, "network"),
        points(curve.x, curve.y, INK),
    ]
    if curve.baseline:
        marks.insert(1, Mark("dashes", curve.grid, curve.baseline, ORANGE, baseline_name))
    if curve.lower:
        marks.insert(0, band(curve.grid, curve.lower, curve.upper, BLUE, "90% interval"))
    chart = plot(marks, Axis(curve.input_name), Axis(target.name))
    caption = "The dots are the data. Beyond them, nothing holds the curve in place."
    return Panel("Fitted curve", caption, chart, is_wide=True)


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
