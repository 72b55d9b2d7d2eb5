import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nnfit.data.tables.codes import Missing
from nnfit.data.tables.dates import calendar_kind, day_comes_first, read_dates, read_times
from nnfit.data.tables.labels import find_levels
from nnfit.data.tables.numeric import read_numbers
from nnfit.errors import UserError


def column(*cells):
    return pd.Series(cells, name="c", dtype="str")


@pytest.mark.parametrize(
    ("cells", "thousands", "expected"),
    [
        (["1.", ".5", "-1E2", "1.234"], None, [1, 0.5, -100, 1.234]),
        (["1,5", "1,234", "1.234,5", "1.234"], None, [1.5, 1.234, 1234.5, 1234]),
        (["1,234.5", "1,234", "1,234,567"], None, [1234.5, 1234, 1234567]),
        (["1,234"], ",", [1234]),
        (["1,234", "1.234"], "", [1.234, 1.234]),
        (["1 234,5", "1'000"], None, [1234.5, 1000]),
        (["−2", "(3)", "4-", "$5", "6 %", "７", "1.5D+01"], None, [-2, -3, -4, 5, 6, 7, 15]),
        (["NA", "?", "-", "#DIV/0!", None, "None"], None, [np.nan] * 6),
    ],
)
def test_numbers(cells, thousands, expected):
    values, words = read_numbers(column(*cells), thousands)
    assert_allclose(values, expected)
    assert not words.any()


def test_an_unclear_comma_is_never_guessed():
    with pytest.raises(UserError, match=r"Row 1, column c: '1,234'.*data\.decimal"):
        read_numbers(column("12", "1,234"), None)


@pytest.mark.parametrize(
    "text",
    [
        *("2004-03-15", "2004/3/15", "15/03/2004", "3/15/04", "15.3.2004", "15-Mar-2004"),
        *("March 15, 2004", "2004-03-15T01:00+01:00", "3/15/2004 12:00 AM", "15/03/2004 0:00"),
    ],
)
def test_dates(text):
    cells = column(text, "NA")
    assert calendar_kind(cells) == "date"
    assert_allclose(read_dates(cells, day_comes_first(cells, None))[0], [12492, np.nan])


def test_an_unclear_order_of_day_and_month_is_never_guessed():
    with pytest.raises(UserError, match=r"'01/02/2024'.*data\.dayfirst"):
        day_comes_first(column("01/01/2024", "01/02/2024"), None)


def test_times():
    cells = column("18:00", "18.00.00", "6:00 PM", "12:00:00 am", None)
    assert calendar_kind(cells) == "time"
    assert_allclose(read_times(cells)[0], [0.75, 0.75, 0.75, 0, np.nan])


def test_month_names_alone_are_labels():
    assert calendar_kind(column("May", "June", "now")) is None


def test_labels_that_differ_only_in_spelling_are_one():
    cells = column("Yes", "Yes", "yes.", "1", "1", "1.0", "m", "M", "None", "NA")
    assert find_levels(cells) == ["1", "Yes", "M", "None", "m"]


RNG = np.random.default_rng(0)
BELL = RNG.normal(20, 5, 500).round(1)
TAIL = RNG.lognormal(5, 1, 500).round() + 1


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*BELL, -999], (-999,)),
        ([*BELL, 9999, -99, -99], (-99, 9999)),
        ([*TAIL, *[-200] * 5000], (-200,)),
        ([*range(18, 90), -1, -1, -1], (-1,)),
        (range(-200, 1373), ()),
        ([-200, -100, 0, 100, 200] * 4, ()),
        ([-1, 0, 1] * 9, ()),
        ([*TAIL, *[0] * 5000], ()),
        (np.minimum(TAIL, 999), ()),
        ([*BELL, -273.15], ()),
    ],
)
def test_only_a_code_like_value_that_lies_apart_is_missing(values, codes):
    assert Missing().codes_for(np.array(values, float)) == codes


def beside(cells, mark):
    """A table whose column `a` shows `mark` to be the decimal one."""
    a = [f"{n % 5}{mark}5" for n in range(len(cells))]
    return pd.DataFrame({"a": a, "c": cells, "y": np.sin(np.arange(len(cells)))})


@pytest.mark.parametrize("mark", ",.")
@pytest.mark.parametrize("target", "yc")
@pytest.mark.parametrize("cells", ["950 1,200 2,340 870 12,500", "500 1,000 2,000 3,000 750"])
def test_thousands_with_the_tables_decimal_mark_are_not_taken_for_decimals(
    fit, mark, target, cells
):
    table = beside(cells.replace(",", mark).split(), mark)
    with pytest.raises(
        UserError, match=rf"Row 1, column c: '1\{mark}.00'.*thousands.*data.decimal"
    ):
        fit(table, target)


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        ("1,200 2,340 9,870 12,500 3,001", None, [1.2, 2.34, 9.87, 12.5, 3.001]),
        ("1,125 2 3 2,375 0", None, [1.125, 2, 3, 2.375, 0]),
        ("1,125 100 3,500 2,375 7,001", None, [1.125, 100, 3.5, 2.375, 7.001]),
        ("950 1,200 2,34 870 12,500", None, [950, 1.2, 2.34, 870, 12.5]),
        ("950 1,200 2,340 870 1,500,000", None, [950, 1200, 2340, 870, 1_500_000]),
        ("950 1,200 2,340 870 12,500", ",", [950, 1.2, 2.34, 870, 12.5]),
        ("950 1,200 2,340 870 12,500", ".", [950, 1200, 2340, 870, 12_500]),
    ],
)
def test_a_mark_that_is_clear_or_stated_is_read_alike_to_train_and_predict(
    fit, cells, decimal, expected
):
    table = beside(cells.split(), ",")
    dataset = fit(table, decimal=decimal, inputs=("a", "c"))
    assert_allclose(dataset.rows.inputs[:, 1], expected)
    assert_allclose(dataset.encoder.encode(table[:4])[:, 1], expected[:4])


def test_rows_to_predict_are_checked_for_thousands_too(fit):
    encoder = fit(beside(["950", "1200", "2340", "870", "12500"], ",")).encoder
    with pytest.raises(UserError, match="thousands comma"):
        encoder.encode(beside(["950", "1,200", "2,340"], ","))


def test_one_cell_far_down_decides_a_columns_mark():
    values, _ = read_numbers(column(*["1,200"] * 2999, "1,500,000"), ".")
    assert values[0] == 1200


def test_a_column_that_uses_a_mark_both_ways_is_refused():
    with pytest.raises(UserError, match=r"'1,200'.*mixes both marks"):
        read_numbers(column("1,5", "1,200", "1,500,000"), ".")
