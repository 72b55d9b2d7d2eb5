"""Charts as inline SVG.

Marks are drawn in a 100 x 100 box that stretches with the page, and text is placed by percent
outside it, so a chart is as legible on a phone as on a desk. report.css does the styling.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from markupsafe import Markup, escape

from nnfit.reports.scales import Axis, Scale
from nnfit.reports.text import clipped

SHADES = 12
NAME_WIDTH = 24
MAX_NAMED_ROWS = 24


@dataclass(frozen=True)
class Mark:
    shape: Literal["line", "dashes", "dots", "specks", "band"]
    x: Sequence[float]
    y: Sequence[float]
    color: str
    label: str = ""  # for the legend


def band(
    x: Sequence[float], lower: Sequence[float], upper: Sequence[float], color: str, label: str = ""
) -> Mark:
    return Mark("band", [*x, *reversed(x)], [*lower, *reversed(upper)], color, label)


def points(x: Sequence[float], y: Sequence[float], color: str) -> Mark:
    return Mark("dots" if len(x) <= 60 else "specks", x, y, color)


def plot(marks: Sequence[Mark], x: Axis, y: Axis) -> Markup:
    across = Scale(x, (value for mark in marks for value in mark.x))
    up = Scale(y, (value for mark in marks for value in mark.y))
    columns = across.ticks()
    rows = [(100 - percent, label) for percent, label in up.ticks()]
    grid = "".join(f"M{at:.2f} 0v100" for at, _ in columns)
    grid += "".join(f"M0 {at:.2f}h100" for at, _ in rows)
    paths = [f'<path class="grid" d="{grid}"/>']
    paths += [
        f'<path class="{mark.shape}" color="{mark.color}" d="{_outline(mark, across, up)}"/>'
        for mark in marks
    ]
    legend = "".join(
        f'<li><i class="{mark.shape}" style="color:{mark.color}"></i>{_name(mark.label, 120)}</li>'
        for mark in marks
        if mark.label
    )
    height = 34 * len(y.names) or 250
    frame = _frame("".join(paths), (100, 100), height, (x.title, y.title), columns, rows)
    return frame + Markup(f'<ul class="legend">{legend}</ul>' if legend else "")


def heatmap(
    rows: Sequence[tuple[str, Sequence[float]]],
    color: str,
    columns: Sequence[tuple[float, str]],
    titles: tuple[str, str],
) -> Markup:
    """Named rows of shares from 0 to 1, with NaN in grey. `columns` are ticks, by percent."""
    cells: dict[int | None, list[str]] = defaultdict(list)
    for row, (_, shares) in enumerate(rows):
        column = 0
        for shade, run in groupby(map(_shade, shares)):
            length = len(list(run))
            cells[shade].append(f"M{column} {row}h{length}v1h-{length}z")
            column += length
    paths = "".join(
        f'<path class="cells" {_paint(shade, color)} d="{"".join(outlines)}"/>'
        for shade, outlines in cells.items()
    )
    every = math.ceil(len(rows) / MAX_NAMED_ROWS)
    names = [(100 * (row + 0.5) / len(rows), rows[row][0]) for row in range(0, len(rows), every)]
    height = min(26 * len(rows), 18 * MAX_NAMED_ROWS)
    return _frame(paths, (len(rows[0][1]), len(rows)), height, titles, columns, names)


def _outline(mark: Mark, across: Scale, up: Scale) -> str:
    points = zip(map(across.percent, mark.x), map(up.percent, mark.y), strict=True)
    # A value that is not finite leaves a gap in a line.
    places = [f"{x:.1f} {100 - y:.1f}" if math.isfinite(x + y) else "" for x, y in points]
    if mark.shape in ("dots", "specks"):
        # A round cap on a stroke of no length stays a circle however the box is stretched.
        return "".join(f"M{place}h0" for place in dict.fromkeys(places) if place)
    if mark.shape == "band":
        places = list(filter(None, places))
    return "".join(f"M{' '.join(run)}h0" for is_drawn, run in groupby(places, bool) if is_drawn)


def _frame(
    paths: str,
    box: tuple[int, int],
    height: int,
    titles: tuple[str, str],
    columns: Iterable[tuple[float, str]],
    rows: Sequence[tuple[float, str]],
) -> Markup:
    across, up = (_name(title, 60) for title in titles)
    ticks = [
        f'<text class="x" x="{at:.2f}%" y="100%" dy="17">{_name(t)}</text>' for at, t in columns
    ]
    ticks += [f'<text class="y" x="-7" y="{at:.2f}%">{_name(t)}</text>' for at, t in rows]
    gutter = min(max((len(label) for _, label in rows), default=0), NAME_WIDTH) + 1
    return Markup(
        f'<div class="chart" style="--gutter:{gutter}ch"><p>{up}</p>'
        f'<svg height="{height}" role="img" aria-label="{up or "Chart"} by {across}">'
        f'<svg viewBox="0 0 {box[0]} {box[1]}" preserveAspectRatio="none">{paths}</svg>'
        f"{''.join(ticks)}</svg><p>{across}</p></div>"
    )


def _name(text: str, width: int = NAME_WIDTH) -> str:
    return escape(clipped(text, width))


def _shade(share: float) -> int | None:
    # Rounding up keeps a small share apart from none.
    return math.ceil(min(max(share, 0), 1) * SHADES) if math.isfinite(share) else None


def _paint(shade: int | None, color: str) -> str:
    if shade is None:
        return 'color="#aab1bb"'
    return f'color="{color}" fill-opacity="{0.05 + 0.95 * shade / SHADES:.2f}"'
