"""The picture of a fit that TensorBoard shows."""

import numpy as np
from matplotlib.axes import Axes

from nnfit.record import CurvePlot, Outcome, Record
from nnfit.reports.figures import png, styled_figure
from nnfit.reports.palette import BLUE, GREY, INK, ORANGE
from nnfit.reports.scores import judged_rows
from nnfit.reports.text import clipped
from nnfit.spec import Target

MAX_NAMED_CLASSES = 12
MAX_COUNTED_CLASSES = 6  # each piece of text costs a millisecond


def fit_picture(record: Record) -> bytes:
    """A PNG of how the first target was fitted."""
    target = record.spec.targets[0]
    title = f"{clipped(target.name, 40)}, {judged_rows(record)}"
    with styled_figure(6.4, 4.4) as figure:
        # Fixed margins, and a title at a fixed height: fitting either draws everything twice.
        axes = figure.add_axes((0.14, 0.13, 0.83, 0.78))
        if record.curve:
            title = "The fit"
            draw_curve(axes, record.curve, target.name, record.baseline_name)
            rises = record.curve.network[0] < record.curve.network[-1]
            axes.legend(loc="upper left" if rises else "upper right")
        elif not record.outcomes:
            title = f"No fit to show: the run's status is {record.metrics.status}"
            axes.set_axis_off()
        elif target.classes:
            axes.set_position((0.22, 0.22, 0.75, 0.69))
            _draw_confusion(axes, record.outcomes[0], target)
        else:
            _draw_agreement(axes, record.outcomes[0])
        axes.set_title(title, y=1.0)
        return png(figure)


def draw_curve(axes: Axes, curve: CurvePlot, target_name: str, baseline_name: str) -> None:
    if curve.lower:
        band = curve.grid, curve.lower, curve.upper
        axes.fill_between(*band, color=BLUE, alpha=0.14, linewidth=0, label="90% interval")
    axes.plot(curve.grid, curve.network, color=BLUE, label="network")
    if curve.baseline:
        axes.plot(curve.grid, curve.baseline, "--", color=ORANGE, label=baseline_name)
    _draw_points(axes, curve.x, curve.y, INK)
    axes.set(xlabel=clipped(curve.input_name, 60), ylabel=clipped(target_name, 40))


def _draw_agreement(axes: Axes, outcome: Outcome) -> None:
    ends = [min(outcome.actual), max(outcome.actual)]
    axes.plot(ends, ends, "--", color=GREY, linewidth=1)
    _draw_points(axes, outcome.actual, outcome.predicted, BLUE)
    axes.set(xlabel="actual", ylabel="predicted")


def _draw_points(axes: Axes, x: list[float], y: list[float], color: str) -> None:
    size, alpha = (6, 1.0) if len(x) <= 50 else (4, 0.45)
    axes.plot(x, y, "o", color=color, markersize=size, markeredgewidth=0, alpha=alpha)


def _draw_confusion(axes: Axes, outcome: Outcome, target: Target) -> None:
    counts = np.array(outcome.confusion)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    edges = np.arange(len(counts) + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
    axes.grid(False)
    axes.set(xlabel="predicted", ylabel="actual", ylim=(edges[-1], edges[0]))
    if len(counts) <= MAX_NAMED_CLASSES:
        names = [clipped(name, 12) for name in target.classes]
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
        axes.set_yticks(range(len(names)), names)
    if len(counts) <= MAX_COUNTED_CLASSES:
        for row, column in np.argwhere(counts).tolist():
            color = "white" if shares[row, column] > 0.55 else INK
            axes.text(column, row, str(counts[row, column]), color=color, ha="center", va="center")
