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
