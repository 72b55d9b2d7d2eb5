import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nnfit.data.tables import codes, dates, labels
from nnfit.data.tables.cells import present
from nnfit.data.tables.numeric import Numerals
from nnfit.errors import UserError


def column(*cells):
    return pd.Series(cells, name="c", dtype="str")


@pytest.mark.parametrize(
    ("cells", "thousands", "expected"),
    [
        (["1.", ".5", "-1E2", "1.234"], None, [1, 0.5, -100, 1.234]),
        (["1,5", "1,234", "1.234,5", "1.234"], ".", [1.5, 1.234, 1234.5, 1234]),
        (["1,234.5", "1,234", "1,234,567"], ",", [1234.5, 1234, 1234567]),
        (["1,234"], ",", [1234]),
        (["1,234", "1.234"], "", [1.234, 1.234]),
        (["1 234,5", "1'000"], None, [1234.5, 1000]),
        (["−2", "(3)", "4-", "$5", "6 %", "７", "1.5D+01"], None, [-2, -3, -4, 5, 6, 7, 15]),
        (["32.2 kg", "1e3kg", "-1,5 m/s²", "($4)"], None, [32.2, 1000, -1.5, -4]),
        (["NA", "?", "-", "#DIV/0!", None, "None"], None, [np.nan] * 6),
    ],
)
def test_numbers(cells, thousands, expected):
    values, words = Numerals(column(*cells)).read(thousands, ["$", "%", "kg", "m/s2"])
    assert_allclose(values, expected)
    assert not words.any()


def alone(cells):
    return pd.DataFrame({"c": cells, "y": np.sin(np.arange(len(cells)))})


def test_an_unclear_comma_is_never_guessed(fit):
    with pytest.raises(UserError, match=r"Row 2, column c: '1,234'.*data\.decimal"):
        fit(alone(["12", "1,234", "13", "14", "15"]))


@pytest.mark.parametrize(
    "text",
    [
        *("2004-03-15", "2004/3/15", "15/03/2004", "3/15/04", "15.3.2004", "15-Mar-2004"),
        *("March 15, 2004", "2004-03-15T01:00+01:00", "3/15/2004 12:00 AM", "15/03/2004 0:00"),
    ],
)
def test_dates(fit, text):
    assert_allclose(fit(alone([text, "NA"] * 3), inputs="c").rows.inputs[:2, 0], [12492, np.nan])


def test_an_unclear_order_of_day_and_month_is_never_guessed(fit):
    with pytest.raises(UserError, match=r"'01/02/2024'.*data\.dayfirst"):
        fit(alone(["01/01/2024", "01/02/2024"] * 3))


def test_times():
    cells = column("18:00", "18.00.00", "6:00 PM", "12:00:00 am", None)
    assert dates.calendar_kind(cells) == "time"
    assert_allclose(dates.read_times(present(cells)), [0.75, 0.75, 0.75, 0, np.nan])


def test_month_names_alone_are_labels():
    assert dates.calendar_kind(column("May", "June", "now")) is None


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        ("Yes Yes yes. 1 1 1.0 m m M None NA", "1 Yes m M None"),
        ("AaBb AaBb AaBb aabb aabb AABB", "AaBb aabb AABB"),
        ("1.1 1.10 1.1 1.10 2.50 2.50 2.5", "2.5 1.1 1.10"),
    ],
)
def test_only_a_rare_spelling_is_taken_for_the_usual_one(cells, levels):
    counts = labels.count_labels(column(*cells.split()))
    assert labels.find_levels(counts, labels.gap_words(()))[0] == levels.split()


RNG = np.random.default_rng(0)
BELL = RNG.normal(20, 5, 500).round(1)
TAIL = RNG.lognormal(5, 1, 500).round() + 1


@pytest.mark.parametrize(
    ("values", "suspects"),
    [
        ([*BELL, -999], [-999]),
        ([*BELL, 9999, -99, -99], [-99, 9999]),
        ([*BELL, *[-7999] * 9, *[-6999] * 9], [-7999, -6999]),
        (np.float32([*BELL, -999.9]), [-999.9]),
        ([*TAIL, *[-200] * 5000], [-200]),
        ([*range(18, 90), -1, -1, -1], [-1]),
        (range(-200, 1373), []),
        ([-200, -100, 0, 100, 200] * 4, []),
        ([-1, 0, 1] * 9, []),
        ([*TAIL, *[0] * 5000], []),
        (np.minimum(TAIL, 999), []),
        ([*BELL, -273.15], []),
    ],
)
def test_only_a_marked_value_that_lies_far_out_is_a_suspect(values, suspects):
    assert sorted(codes.find_suspects({"c": np.array(values, float)})[0]["c"]) == suspects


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
        UserError, match=rf"Row 2, column c: '1\{mark}.00'.*thousands.*data.decimal"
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
    assert_allclose(dataset.encoder.encode(table[1:2])[:, 1], expected[1:2])


def test_one_grouped_cell_far_down_decides_a_columns_mark(fit):
    assert fit(alone([*["1,200"] * 2999, "1,500,000"])).rows.inputs[0, 0] == 1200


@pytest.mark.parametrize("cells", ["1,5 1,200 1,500,000 2 3", "2.829 1.947 1.398 1,5 3.252"])
def test_a_column_that_uses_marks_both_ways_is_refused(fit, cells):
    with pytest.raises(UserError, match=r"'(1,200|2\.829)'.*both marks"):
        fit(alone(cells.split()))


@pytest.mark.parametrize("separator", ",;\t")
def test_a_column_of_lists_rescales_no_other(fit, separator):
    volts = RNG.uniform(1, 4, 60).round(3)
    table = alone(np.resize(["1", "2", "1,2", "2,3"], 60)).assign(volts=volts, y=volts[::-1])
    data = fit(table.to_csv(index=False, sep=separator, float_format="%.3f"))
    assert_allclose(data.rows.inputs[:, 1], volts)


def test_a_unit_in_each_cell(fit, encode):
    data = fit(alone([f"{n * 1.5} kg" for n in range(9)]))
    assert data.columns[0] == ("c", "number in kg")
    assert encode(data.encoder, "c\n2.5 kg\n4\n").flatten().tolist() == [2.5, 4]
    with pytest.raises(UserError, match=r"'900 g'.*were in kg"):
        encode(data.encoder, "c\n900 g\n")
    with pytest.raises(UserError, match="several units: kg, g"):
        fit(alone(["1.5 kg", "900 g", "2.5 kg", "300 g", "4 kg"]))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ("01067 10115 80331", "category"),
        ("1.1 1.10 1.2 2.1", "category"),
        ("1A 2A 3A", "category"),
        ("1 2 3+ 3+", "category"),
        ("01 02 11 12", "number"),
        ("1067 10115 80331", "number"),
    ],
)
def test_numerals_are_labels_where_a_number_would_lose_something(fit, cells, kind):
    assert fit(alone(cells.split() * 6).to_csv(index=False)).encoder.columns[0].kind == kind
