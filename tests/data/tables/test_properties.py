"""Whatever a file holds, it ends in a table or in a message."""

import csv
import io

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nnfit.data.tables import Layout, read_table
from nnfit.errors import UserError

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=80,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

CELLS = [
    *("", "1", "2", "0", "-200", "2.5", "1,5", "1,234", "1e999", "NA", "a", "b", "é", "٣", "Total"),
    *("2024-01-31", "01/02/2024", "31 Feb 2024", "10:30", "# x", '"', "x y", "(V)", "```"),
]
PIECES = st.sampled_from([*CELLS, *",;\t \n\n\n\r\0", "PAR1", "sep=;\n"])


@seeded
@given(st.binary(max_size=200) | st.lists(PIECES, max_size=40).map(lambda p: "".join(p).encode()))
def test_any_bytes(tmp_path, content):
    path = tmp_path / "table"
    path.write_bytes(content)
    try:
        frame = read_table(path, Layout())
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert frame.columns.is_unique and frame.index.is_monotonic_increasing


@st.composite
def tables(draw):
    pools = draw(
        st.lists(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4), min_size=2, max_size=3)
    )
    rows = draw(st.lists(st.tuples(*map(st.sampled_from, pools)), min_size=6, max_size=12))
    text = io.StringIO()
    csv.writer(text).writerows([["y", "u", "v"][: len(pools)], *rows])
    return text.getvalue()


@seeded
@given(tables())
def test_any_cells(fit, text):
    try:
        data = fit(text, target=1)
    except UserError as error:
        assert "table.csv" in str(error)
    else:
        scaler = data.encoder.scaler()
        scaler.fit(data.rows.inputs, torch.arange(len(data.rows)))
        assert scaler(data.rows.inputs).isfinite().all() and data.rows.targets.isfinite().all()
