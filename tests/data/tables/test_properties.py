"""What holds for every table, whatever its cells, its names and its format."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from nnfit.config import Layout
from nnfit.data.tables.layout import Hints
from nnfit.data.tables.reading import read_table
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
        frame = read_table(path, Layout(), Hints())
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


def drawn(seed, rows=40):
    """Four columns of kinds drawn at random, with gaps, and a target."""
    rng = np.random.default_rng(seed)
    kinds = [
        rng.uniform(1, 9, rows).round(3),
        rng.normal(0, 1e4, rows).round(1),
        rng.integers(0, 900, rows),
        np.arange(rows),
        np.where(rng.random(rows) < 0.2, -999, rng.normal(20, 2, rows).round(2)),
        rng.choice(["north", "south", "Süd", "Total"], rows),
        rng.choice(["EU", "NA", "US"], rows),
        rng.choice(["01067", "10115", "80331"], rows),
        rng.random(rows) < 0.5,
        pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 9000, rows), unit="h"),
    ]
    table = pd.DataFrame(dict(zip("abcd", (kinds[k] for k in rng.permutation(10)), strict=False)))
    table["d"] = table.d.astype(object).mask(rng.random(rows) < 0.1).infer_objects()
    targets = [rng.normal(size=rows).round(4), rng.integers(0, 3, rows), rng.random(rows) < 0.5]
    return table.assign(y=targets[seed % 3])


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=1e-9, equal_nan=True)


@pytest.mark.parametrize("seed", range(8))
def test_every_format_encodes_alike(fit, encode, save, workbook, tmp_path, seed):
    table = drawn(seed)
    table.to_parquet(tmp_path / "table.parquet")
    cells = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    files = [
        save(table.to_csv(index=False)),
        save(table.to_json(orient="records", lines=True, date_format="iso"), "table.jsonl"),
        workbook(s=[list(table), *cells]),
        tmp_path / "table.parquet",
    ]
    expected = fit(table)
    for path in files:
        data = fit(path)
        assert (data.spec, data.columns) == (expected.spec, expected.columns)
        assert_same(data.rows.targets, expected.rows.targets)
        assert_same(data.rows.inputs, expected.rows.inputs)
        assert_same(encode(expected.encoder, path), expected.rows.inputs)


@pytest.mark.parametrize("seed", range(8))
def test_renaming_a_column_changes_no_value(fit, seed):
    names = ["id", "NO2", "S", "ID (mm)", "class", "rating", "Sample Number", "index", "date"]
    table, names = drawn(seed), list(np.random.default_rng(seed).permutation(names)[:5])
    expected, renamed = fit(table), fit(table.set_axis(names, axis=1).to_csv(index=False), 5)
    assert_same(renamed.rows.inputs, expected.rows.inputs)
    assert_same(renamed.rows.targets, expected.rows.targets)


@pytest.mark.parametrize("seed", range(8))
def test_a_row_is_read_alike_alone_among_others_and_beside_other_columns(fit, encode, seed):
    table = drawn(seed)
    data, rows = fit(table.to_csv(index=False)), table.drop(columns="y")
    extra = rows.assign(rigs=np.resize(["1,2", "-999", "1.234,5", "13/02/2024"], len(rows)))
    assert_same(encode(data.encoder, extra.to_csv(index=False, sep=";")), data.rows.inputs)
    for row in range(0, len(rows), 10):
        alone = encode(data.encoder, rows[row : row + 1].to_csv(index=False))
        assert_same(alone, data.rows.inputs[row : row + 1])
