import io
import math
import re

import pytest
from PIL import Image

from nnfit.reports.charts import Mark, heatmap, plot
from nnfit.reports.pictures import fit_picture
from nnfit.reports.scales import Axis, Scale


@pytest.mark.filterwarnings("error")
def test_every_kind_of_run_has_a_picture_and_no_warning(record):
    image = Image.open(io.BytesIO(fit_picture(record)))
    assert (image.format, image.size) == ("PNG", (640, 440))
    assert image.convert("L").getextrema()[0] < 128


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    "values",
    [[0.0], [5.0, 5.0], [-3.0, 8.0], [1.1, 40], [1e9, 1e9 + 1], [1e-320, 1e299], [0, 1e-320]],
)
def test_an_axis_holds_its_values_and_has_distinct_ticks(values, log):
    scale = Scale(Axis(log=log), [*values, math.nan, math.inf])
    assert all(0 < scale.percent(value) < 100 for value in values)
    labels = [label for _, label in scale.ticks()]
    assert 2 <= len(set(labels)) == len(labels) <= 9


def test_a_tick_stands_where_its_value_does():
    scale = Scale(Axis(log=True), [1, 5000])
    assert scale.ticks() == [(pytest.approx(scale.percent(10**n)), f"{10**n:,}") for n in range(4)]


def test_a_line_breaks_where_it_is_not_finite():
    chart = plot([Mark("line", range(5), [1, 2, math.nan, 3, 4], "red")], Axis(), Axis())
    [outline] = re.findall(r'class="line"[^>]* d="([^"]*)"', chart)
    assert outline.count("M") == 2
    assert "nan" not in outline


def test_a_heatmap_tells_none_from_little_and_from_unknown():
    chart = heatmap([("layer", [0.0, 0.01, math.nan])], "red", [], ("", ""))
    assert len(set(re.findall(r'class="cells" (.*?) d=', chart))) == 3
