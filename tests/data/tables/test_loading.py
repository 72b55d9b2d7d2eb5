from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from nnfit.errors import UserError
from nnfit.spec import Target

N = 120


@pytest.fixture
def table():
    x, t, noise = np.random.default_rng(0).normal(size=(3, N))
    return pd.DataFrame({"x": x, "t": t, "y": (20 + 9 * x + t + noise).round(2)})


def used(data):
    return [column.name for column in data.encoder.columns]


def said(data):
    return " ".join(data.notes)


@pytest.mark.parametrize(
    ("name", "values", "options", "classes"),
    [
        ("y", ["b", "a", "None"], {}, ("a", "b", "None")),
        ("y", [1.0, 0.0], {}, ("0", "1")),
        ("y", [True, False], {}, ("False", "True")),
        ("y", [0, 1, 2], {}, ("0", "1", "2")),
        ("y", range(10), {}, tuple("0123456789")),
        ("y", ["1", "2", "3+"], {}, ("1", "2", "3+")),
        ("y", range(20), {}, tuple(map(str, range(20)))),
        ("y", [3, 4, 5, 5, 6, 6, 6, 7], {}, ()),
        ("y", [0] * 8 + [1] * 5 + [2, 2, 2, 3, 3, 4], {}, ()),
        ("y", [0, 1, 2], {"task": "regression"}, ()),
        ("y", [3, 5, 8], {"task": "classification"}, ("3", "5", "8")),
        ("y", [3, 5, 8], {"types": {"y": "category"}}, ("3", "5", "8")),
    ],
)
def test_kinds_of_target(fit, table, name, values, options, classes):
    table = table[["x"]].assign(**{name: np.resize(list(values), N)})
    assert fit(table, name, **options).targets[0].classes == classes


def test_whole_set_points_of_a_calibration_are_a_quantity(fit, table):
    load = np.resize(range(6), N)
    assert fit(table.assign(y=load, x=0.37 * load + table.x / 100)).targets == (Target("y"),)


def test_targets_of_mixed_kinds_and_rows_without_one(fit, table):
    table = table.assign(ok=np.resize(["yes", "no", "no", None], N))
    data = fit(table, ("y", "ok"))
    assert data.targets == (Target("y"), Target("ok", ("no", "yes")))
    assert data.rows.targets[:3, 1].tolist() == [1, 0, 0]
    assert len(data.rows) == 90
    assert "Left out 30 of 120 rows" in said(data)


@pytest.mark.parametrize("name", ["x", "y"])
def test_a_stray_word_is_pointed_at_and_can_be_called_missing(fit, table, name):
    text = table.astype("str").assign(**{name: lambda t: t[name].mask(t.index == 5, "ovf")})
    with pytest.raises(UserError, match=f"Row 7, column {name}: 'ovf'"):
        fit(text.to_csv(index=False))
    assert used(fit(text.to_csv(index=False), missing="ovf")) == ["x", "t"]


def test_a_code_is_missing_in_inputs_targets_and_later_rows(fit, table):
    table.loc[:2, "x"] = table.loc[3:4, "y"] = -999
    data = fit(table)
    assert (len(data.rows), data.rows.inputs.isnan().sum()) == (N - 2, 3)
    assert "-999 to mean missing in y (2), x (3)" in said(data)
    assert data.encoder.encode(pd.DataFrame({"x": [-999], "t": [-999]})).isnan().all()
    assert fit(table, missing=()).rows.inputs.min() == -999


def test_named_codes_replace_detection(fit, table):
    table.loc[:1, "x"] = [-999, 0]
    assert fit(table, missing=0).rows.inputs[:2, 0].nan_to_num(7).tolist() == [-999, 7]


def test_identifiers_and_constants_are_left_out_unless_asked_for(fit, table):
    names = [f"unit {n}" for n in range(N)]
    table = table.assign(part=range(N), name=names, rig="A", blank=np.nan)
    data = fit(table)
    assert used(data) == ["x", "t"]
    assert "+data.types.part=number keeps it" in dict(data.columns)["part"]
    assert used(fit(table, inputs=("rig", "part"))) == ["part", "rig"]
    assert used(fit(table, types={"name": "category"}, drop=1)) == ["t", "name"]
    assert used(fit(table[["part", "y"]])) == ["part"]
    assert used(fit(table[["x", "y"]].to_csv())) == ["x"]


def test_a_count_of_the_rows_stays_if_the_target_drifts_with_it(fit, table):
    data = fit(table.assign(step=range(N), y=table.y + np.arange(N) / 30))
    assert used(data) == ["x", "t", "step"]
    assert "data.drop=step" in said(data)
    assert used(fit(table.sort_values("y").assign(step=range(N)))) == ["x", "t"]


def test_numbered_specimens_are_handed_over_as_identifiers(fit, table):
    data = fit(table.assign(specimen=np.arange(N) // 3, level=table.t.round(1)), drop="level")
    assert used(data) == ["x", "t"]
    assert {name: codes[:4].tolist() for name, codes in data.identifiers.items()} == {
        "specimen": [0, 0, 0, 1]
    }


@pytest.mark.parametrize(
    "leak", [lambda y: y, lambda y: y / 25.4, lambda y: (1.8 * y + 32).round(1)]
)
def test_the_target_in_other_units_is_left_out(fit, table, leak):
    table = table.assign(leak=leak(table.y))
    assert used(fit(table)) == ["x", "t"]
    assert "+data.types.leak=number" in dict(fit(table).columns)["leak"]
    assert used(fit(table[["leak", "y"]])) == ["leak"]


def test_a_good_sensor_is_kept_beside_a_temperature(fit, table):
    data = fit(table.assign(x=(0.0413 * table.y + 1e-5 * table.t).round(5)))
    assert used(data) == ["x", "t"]
    assert "x predicts y almost exactly, and was kept" in said(data)


def test_a_column_that_decides_the_class_stays_and_one_that_mirrors_it_stops(fit, table):
    fine = np.resize(range(6), N)
    table = table.assign(y=np.array(["a", "b"])[fine % 2], material=[f"k{n}" for n in fine])
    assert used(fit(table)) == ["x", "t", "material"]
    with pytest.raises(UserError, match=r"data\.drop=code.*data\.types\.code=number"):
        fit(table.assign(code=fine % 2))
    assert "code" in used(fit(table.assign(code=fine % 2), types={"code": "number"}))


def test_a_frame_of_any_types(fit, table):
    frame = pd.DataFrame(
        {
            0: pd.array(np.resize([1, 2, None], N), dtype="Int64"),
            1: pd.Categorical(np.resize([5, 7], N)),
            2: pd.date_range("2024-01-01", periods=N, tz="Europe/Paris"),
            3: pd.array(np.resize([True, False, None], N), dtype="boolean"),
            4: pd.to_timedelta(table.t, unit="s"),
            5: table.y,
        }
    )
    before = frame.copy()
    data = fit(frame, 5)
    kinds = [column.kind for column in data.encoder.columns]
    assert kinds == ["number", "category", "date", "category", "number"]
    assert data.encoder.encode(frame).nan_to_num().equal(data.rows.inputs.nan_to_num())
    pd.testing.assert_frame_equal(frame, before)


def test_groups_and_times(fit, table):
    days = pd.date_range("1970-01-01", periods=N).strftime("%d/%m/%Y")
    data = fit(table.assign(rig=np.resize(["b", "a"], N), day=days), group="rig", time="day")
    assert used(data) == ["x", "t", "day"]
    assert data.groups[:3].tolist() == [1, 0, 1]
    assert data.times.tolist() == list(range(N))


def test_a_test_file_is_read_against_the_training_classes(fit, save):
    train = "".join(f"{n}.5, {'ab'[n % 2]}, {'<=' if n % 3 else '>'}50K\n" for n in range(30))
    test = save("|junk line\n1.5, b, >50K.\n2.5, ?, <=50K.\n", "test.csv")
    data = fit(train, "last", test_path=str(test))
    assert data.test.targets.flatten().tolist() == [1, 0]
    with pytest.raises(UserError, match=r"test\.csv: Row 2, column column_3: 'rich'.*<=50K, >50K"):
        fit(train, "last", test_path=str(save("1.5, b, >50K\n2.5, a, rich\n", "test.csv")))


@pytest.mark.parametrize(
    ("change", "target", "message"),
    [
        (lambda t: t, None, r"data\.target. Choose from: x, t, y"),
        (lambda t: t, "z", r"data\.target=z is not a column"),
        (lambda t: t.head(3), "y", "3 rows"),
        (lambda t: t.assign(y="ok"), "y", "always ok"),
        (lambda t: t.assign(y="no. " + t.y.astype("str")), "y", "different labels"),
        (lambda t: t.assign(x=1, t=2), "y", "No column is left"),
    ],
)
def test_a_table_that_cannot_be_fitted_says_why(fit, table, change, target, message):
    with pytest.raises(UserError, match=message):
        fit(change(table), target)


def test_any_value_that_fills_three_columns_of_a_row_is_a_code(fit, table):
    table.loc[7] = -127
    assert fit(table).lines.tolist() == [n for n in range(1, N + 1) if n != 8]


def test_a_far_input_is_a_code_only_if_the_target_does_not_show_it(fit, table):
    table.loc[:9, "t"] = -200
    assert fit(table).rows.inputs[:10, 1].isnan().all()
    table.loc[:9, "y"] += 80
    assert (fit(table).rows.inputs[:10, 1] == -200).all()


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([-1, -1, -1, *np.linspace(0, 0.2, 29)], "-1"),
        ([1, 2, 3, 99], "99"),
        (["EU", "NA", "US"], "NA"),
    ],
)
def test_a_target_that_may_be_a_gap_stops_and_either_option_settles_it(fit, table, values, code):
    table = table.assign(y=np.resize(values, N))
    text, rows = table.to_csv(index=False), table.y.astype("str").str.match(rf"{code}\b").sum()
    with pytest.raises(UserError, match=rf"column y: '{code}.*data\.missing=\['?{code}"):
        fit(text)
    assert len(fit(text, missing=()).rows) == N
    assert len(fit(text, missing=(code,)).rows) == N - rows


def test_a_rare_na_among_classes_is_a_gap(fit, table):
    text = table.assign(y=["NA", "NA", *["a", "b"] * 59]).to_csv(index=False)
    assert "Left out 2 of 120 rows with no target: 2, 3." in fit(text).notes


@pytest.mark.parametrize("labels", [[None], ["Total", "Mean", "SD", "Max"], [None, None, None]])
def test_rows_that_sum_up_the_others_are_skipped(fit, table, labels):
    table = table.abs().round(2).assign(site=np.resize(["a", "b"], N))[["site", "x", "t", "y"]]
    summary = table.iloc[:, 1:].agg(["sum", "mean", "std", "max"][: len(labels)]).round(3)
    data = fit(pd.concat([table, summary.assign(site=labels)]).to_csv(index=False))
    assert len(data.rows) == N
    assert "sum up the others: 122" in said(data)


def test_a_brand_called_total_stays(fit, table):
    assert len(fit(table.assign(brand=["Shell"] * (N - 1) + ["Total"]).iloc[:, ::-1]).rows) == N


@pytest.mark.parametrize(
    "values", [[0, 1], [True, False], [0.5, 1.5], ["1", "2"], ["007", "008"], ["a", "b"]]
)
def test_classes_keep_their_type(fit, table, values):
    labels = fit(table.assign(y=np.resize(values, N))).targets[0].labels
    assert [(type(x), x) for x in labels] == [(type(x), x) for x in sorted(values)]


def test_thousands_of_levels_are_not_pooled(fit):
    table = pd.DataFrame({"shop": [f"s{n % 1500}" for n in range(4500)], "y": np.arange(4500.0)})
    assert fit(table).rows.inputs.unique().numel() == 1500


def test_free_text_becomes_its_common_words(fit, table, encode):
    notes = [f"Unit {n} {'has a LEAK' if n % 4 else 'runs dry'}, checked" for n in range(N)]
    data = fit(table[["x", "y"]].assign(notes=notes))
    words = [column.levels[0] for column in data.encoder.columns[1:]]
    assert words == ["a", "has", "leak", "dry", "runs"]
    assert data.rows.inputs[:2, 3].tolist() == [0, 1]
    assert encode(data.encoder, "x,notes\n1,leak!\n2,\n")[:, 1:].sum(dim=1).tolist() == [1, 0]


def test_weights_are_no_input_and_rows_of_weight_zero_are_counted(fit, table, save):
    table = table.assign(w=np.resize([2, 0, 0.5], N))
    test = str(save(table[:3].to_csv(index=False), "test.csv"))
    data = fit(table, weight="w", test_path=test)
    assert used(data) == ["x", "t"]
    assert data.rows.weights[:2].tolist() == data.test.weights.tolist() == [2, 0.5]
    assert "Left out 40 of 120 rows with a weight of 0" in said(data)
    for bad in (-1, None):
        with pytest.raises(UserError, match=r"Row 3, column w.*data\.weight"):
            fit(table.assign(w=np.resize([2, 1, bad], N)), weight="w")


def test_a_date_and_the_time_beside_it_make_one_moment(fit, table):
    table = table.assign(day="1970-01-02", clock=np.resize(["06:00", "18:00"], N))
    assert fit(table, drop="day").dates["day"][:2].tolist() == [1.25, 1.75]


def test_lists_and_bytes_in_parquet_are_left_out(fit, table, tmp_path, encode):
    odd = {
        "list": [[1, 2]] * N,
        "record": [{"a": 1}] * N,
        "blob": [bytes([255, n]) for n in range(N)],
    }
    table.assign(**odd).to_parquet(path := tmp_path / "table.parquet")
    assert used(data := fit(path)) == ["x", "t"]
    assert encode(data.encoder, path).equal(data.rows.inputs)


def test_typed_cells_are_not_parsed_again(fit, table):
    table = table.assign(
        comma=[f"{n},5" for n in range(N)][::-1],
        mixed=pd.Series([1.234, "2,5", Decimal("3.456")] * 40, dtype=object),
        code=np.resize(["1", "2", "10"], N),
    )
    data = fit(table, inputs=("comma", "mixed", "code"))
    assert data.rows.inputs[:3, 1].tolist() == [1.234, 2.5, 3.456]
    assert data.encoder.columns[2].levels == ("1", "2", "10")
