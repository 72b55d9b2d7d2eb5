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
        ("class", [2, 10, 30], {}, ("2", "10", "30")),
        ("y", [3, 4, 5, 5, 6, 6, 6, 7], {}, ()),
        ("y", [0] * 8 + [1] * 5 + [2, 2, 2, 3, 3, 4], {}, ()),
        ("rating", [1, 2, 3], {}, ()),
        ("y", [0, 1, 2], {"task": "regression"}, ()),
        ("y", [3, 5, 8], {"task": "classification"}, ("3", "5", "8")),
        ("y", [3, 5, 8], {"types": {"y": "category"}}, ("3", "5", "8")),
    ],
)
def test_kinds_of_target(fit, table, name, values, options, classes):
    table = table[["x"]].assign(**{name: np.resize(list(values), N)})
    assert fit(table, name, **options).targets == (Target(name, classes),)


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
    assert "-999 to mean missing in x (3)" in said(data)
    assert data.encoder.encode(pd.DataFrame({"x": [-999], "t": [-999]})).isnan().all()
    assert fit(table, missing=()).rows.inputs.min() == -999


def test_named_codes_replace_detection(fit, table):
    table.loc[:1, "x"] = [-999, 0]
    assert fit(table, missing=0).rows.inputs[:2, 0].nan_to_num(7).tolist() == [-999, 7]


def test_identifiers_and_constants_are_left_out_unless_asked_for(fit, table):
    names = [f"unit {n}" for n in range(N)]
    table = table.assign(PartId=range(N), name=names, rig="A", blank=np.nan, step=range(N))
    data = fit(table)
    assert used(data) == ["x", "t", "step"]
    assert "+data.types.PartId=number keeps it" in dict(data.columns)["PartId"]
    assert "data.drop=step" in said(data)
    assert used(fit(table, inputs=("rig", "PartId"))) == ["PartId", "rig"]
    assert used(fit(table, types={"name": "category"}, drop=(1, "step"))) == ["t", "name"]
    assert used(fit(table[["PartId", "y"]])) == ["PartId"]
    assert used(fit(table[["x", "y"]].to_csv())) == ["x"]


@pytest.mark.parametrize(
    "leak", [lambda y: y, lambda y: 3.1 * y - 7, lambda y: (1.8 * y + 32).round(1)]
)
def test_the_target_in_other_units_is_left_out(fit, table, leak):
    table = table.assign(leak=leak(table.y))
    assert used(fit(table)) == ["x", "t"]
    assert "+data.types.leak=number" in said(fit(table))
    assert used(fit(table[["leak", "y"]])) == ["leak"]


def test_a_good_sensor_is_kept_beside_a_temperature(fit, table):
    data = fit(table.assign(x=(0.0413 * table.y + 1e-5 * table.t).round(5)))
    assert used(data) == ["x", "t"]
    assert "x predicts y almost exactly, and was kept" in said(data)


def test_other_labels_for_the_class_are_left_out(fit, table):
    fine = np.resize(range(6), N)
    table = table.assign(y=np.array(["a", "b"])[fine % 2], fine=[f"k{n}" for n in fine])
    assert used(fit(table.assign(code=fine % 2))) == ["x", "t"]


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
        (lambda t: t.assign(y=t.y.astype("str") + " kg"), "y", "different labels"),
        (lambda t: t.assign(x=1, t=2), "y", "No column is left"),
    ],
)
def test_a_table_that_cannot_be_fitted_says_why(fit, table, change, target, message):
    with pytest.raises(UserError, match=message):
        fit(change(table), target)
