"""evaluate, explain, thresholds and intervals, through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nnfit
from nnfit.cli import run
from nnfit.runs.folder import read_record

STORED = Path(__file__).parents[1] / "stored" / "format1"
NAME = "=<b>a</b>"  # a column's name stays text wherever it is shown


def readings(count, seed):
    """`b_again` repeats `b`, and `noise` does nothing."""
    random = np.random.default_rng(seed)
    a, b, noise = random.uniform(-1, 1, (3, count))
    site = random.choice(["north", "south"], count)
    y = 3 * a**2 + 2 * b + (site == "north") + random.normal(0, 0.1, count)
    again = b + random.normal(0, 0.02, count)
    return pd.DataFrame({NAME: a, "b": b, "b_again": again, "site": site, "noise": noise, "y": y})


def faults(count, seed):
    random = np.random.default_rng(seed)
    heat, load = random.normal(size=(2, count))
    is_fault = random.random(count) < 1 / (1 + np.exp(3.5 - 2 * heat))
    return pd.DataFrame({"heat": heat, "load": load, "y": np.where(is_fault, "fault", "sound")})


def fit(folder, frame, *overrides):
    quick = "validation=kfold", "validation.folds=2", "optimizer=lm", "trainer.max_epochs=25"
    return nnfit.fit(frame, "y", [*quick, *overrides], folder=folder, quiet=True)


@pytest.fixture(scope="module")
def sensor(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("sensor"), readings(400, 0), "model=mlp", "model.width=6")


@pytest.fixture(scope="module")
def alarm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alarm")
    return fit(folder, faults(1500, 0), "model=linear", "threshold.recall=0.9")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(name, fitted, frame, *more, code=0):
    frame.to_csv("in.csv", index=False)
    output = "out.csv" if name == "predict" else "out"
    arguments = [name, f"run={fitted.folder}", "input=in.csv", f"output={output}", *more]
    assert run(arguments) == code


def evaluated(fitted, frame, *more):
    command("evaluate", fitted, frame, *more)
    return json.loads(Path("out/metrics.json").read_text())


def dated(frame):
    return frame.assign(day=pd.date_range("2025-01-01", "2025-12-31", periods=len(frame)).date)


def test_fresh_rows_hold_and_score_as_their_predictions_do(sensor):
    frame = readings(500, 1)
    found, rows = evaluated(sensor, frame, "level=0.8"), sensor.predict(frame, level=0.8)
    errors = rows.prediction - rows.y
    expected = {
        "rmse": (errors**2).mean() ** 0.5,
        "bias": errors.mean(),
        "coverage": rows.y.between(rows.lower, rows.upper).mean(),
        "out_of_range": rows.out_of_range.mean(),
    }
    assert {key: found["test"][key] for key in expected} == pytest.approx(expected)
    assert found["claimed"]["rmse"] == sensor.metrics["val"]["rmse"]
    assert (found["holds"], found["notes"]) == (True, ["Read 500 rows."])
    assert "still holds" in found["verdict"]


@pytest.mark.parametrize(("month", "offset"), [(6, 0.5), (12, 0.3)])
def test_a_drift_is_dated_whatever_the_order_of_the_rows(sensor, capsys, month, offset):
    frame = dated(readings(730, 1))
    frame.y += offset * (pd.to_datetime(frame.day).dt.month >= month)
    found = evaluated(sensor, frame.sample(frac=1, random_state=0))
    assert (found["holds"], found["since"]) == (False, f"2025-{month:02}")
    assert f"drifted since 2025-{month:02}, and needs recalibrating" in capsys.readouterr().out
    assert "Error by day" in Path("out/report.html").read_text()


def test_a_number_can_give_the_time(sensor):
    frame = readings(240, 1).assign(hours=np.arange(240))
    frame.y += frame.hours >= 120
    assert evaluated(sensor, frame, "data.time=hours")["since"] == "120"


@pytest.mark.parametrize("named", [[], ["data.group=unit"]])
def test_a_bad_device_is_found_in_a_column_that_is_no_input(sensor, named):
    frame = readings(400, 1).assign(unit=[f"<i>{number % 8}" for number in range(400)])
    frame.y += frame.unit == "<i>5"
    slices = evaluated(sensor, frame, *named)["by_group"][0]["slices"]
    assert [each["name"] for each in slices if each["worse"]] == ["<i>5"]
    assert "<i>5" not in Path("out/report.html").read_text()


def test_rows_beyond_the_training_range_are_not_called_a_drift(sensor):
    frame = readings(400, 1)
    frame.loc[::4, NAME] = 5
    found = evaluated(sensor, frame)
    assert (found["holds"], found["holds_in_range"]) == (False, True)
    assert next(iter(found["out_of_range"])) == NAME


def test_one_slip_is_named_and_does_not_reverse_the_verdict(sensor):
    frame = readings(200, 1)
    frame.loc[40, "y"] = 12345
    found = evaluated(sensor, frame)
    assert (found["holds"], found["wild_rows"]) == (True, [42])
    assert found["test"]["rmse"] > 800


def test_weights_count_as_repeated_rows(sensor):
    frame = readings(60, 1).assign(w=np.arange(60) % 3)
    weighted = evaluated(sensor, frame, "data.weight=w")["test"]
    assert weighted == pytest.approx(
        evaluated(sensor, frame.loc[frame.index.repeat(frame.w)])["test"]
    )


def test_training_rows_are_pointed_out(sensor):
    frame = pd.concat([readings(400, 0), readings(400, 1)])
    assert "About 50% of these rows" in evaluated(sensor, frame)["notes"][-1]


def test_one_row_can_be_scored(sensor):
    assert evaluated(sensor, dated(readings(1, 1)))["rows"] == 1


def test_runs_are_compared_on_the_same_rows(sensor, alarm, capsys):
    line = fit("line", readings(400, 0), "model=linear")
    twin = shutil.copytree(sensor.folder, "twin")
    found = evaluated(line, readings(300, 1), f"run={sensor.folder}", f"run={twin}")
    assert [each["clearly_behind"] for each in found["runs"]] == [True, False, False]
    assert f"over {line.folder} is real. Its lead over twin may be chance" in found["comparison"]
    both = readings(9, 1).assign(other=0).rename(columns={"y": "celsius"}).assign(y=1, reading=50)
    command("evaluate", sensor, both, f"run={STORED / 'thermometer'}", code=2)
    assert "cannot be compared" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folder", "rows"),
    [
        ("table", "table.csv"),
        ("images", "shapes"),
        ("text", "text.csv"),
        ("ratings", "ratings.csv"),
    ],
)
def test_a_stored_run_of_any_kind_is_held_to_its_recorded_score(folder, rows):
    assert run(["evaluate", f"run={STORED / folder}", f"input={STORED / rows}", "output=out"]) == 0
    claimed = json.loads(Path("out/metrics.json").read_text())["claimed"]["loss"]
    assert claimed == json.loads((STORED / folder / "metrics.json").read_text())["val"]["loss"]


def test_evaluating_into_a_runs_folder_is_refused(sensor):
    readings(9, 1).to_csv("in.csv")
    assert run(["evaluate", f"run={sensor.folder}", "input=in.csv", f"output={sensor.folder}"]) == 2


def test_explain_ranks_real_inputs_first_and_draws_their_effects(sensor):
    command("explain", sensor, readings(300, 1))
    importance = pd.read_csv("out/importance.csv", index_col="column")
    assert list(importance.index) == ["b", "b_again", f"'{NAME}", "site", "noise"]
    assert importance.lower.b_again > 1
    assert importance.upper.noise < 0.02
    effects = dict(list(pd.read_csv("out/effects.csv").groupby("column")))
    for column, truth in ((f"'{NAME}", lambda a: 3 * a**2), ("b", lambda b: 2 * b)):
        gap = effects[column].prediction - truth(effects[column].value.astype(float))
        assert gap.max() - gap.min() < 0.15
    north, south = effects["site"].prediction
    assert north - south == pytest.approx(1, abs=0.05)
    assert NAME not in Path("out/report.html").read_text()


def test_a_runs_report_explains_it_from_held_out_rows(sensor):
    importances = read_record(sensor.folder).explanation.importances
    assert [each.columns for each in importances] == [["b", "b_again"], [NAME], ["site"], ["noise"]]
    page = (sensor.folder / "report.html").read_text()
    assert all(title in page for title in ("What matters", "Coverage across the range"))


def test_memorised_noise_gets_no_credit_and_a_wide_table_is_screened():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 40))).add_prefix("x")
    frame["y"] = 3 * frame.x37 + random.normal(size=200)
    fit("wide", frame, "model=linear")
    explanation = read_record(Path("wide")).explanation
    first, *others = explanation.importances
    assert (first.columns, explanation.unmeasured) == (["x37"], 8)
    assert np.mean([each.rise for each in others]) == pytest.approx(0, abs=0.01)


def test_the_words_of_a_text_count_as_one_column():
    random = np.random.default_rng(0)
    words = random.choice([f"w{letter}{other}" for letter in "abcd" for other in "efghi"], (300, 6))
    frame = pd.DataFrame({"x": random.normal(size=300), "remark": map(" ".join, words)})
    frame["y"] = frame.x + 9 * frame.remark.str.contains("wae") + random.normal(size=300)
    command("explain", fit("words", frame, "model=linear"), frame)
    assert pd.read_csv("out/importance.csv").column.tolist() == ["remark", "x"]
    assert set(pd.read_csv("out/effects.csv").column) == {"x"}


def test_explain_refuses_a_model_without_columns(capsys):
    assert (
        run(["explain", f"run={STORED / 'text'}", f"input={STORED / 'text.csv'}", "output=o"]) == 2
    )
    assert "table's columns" in capsys.readouterr().err


def test_predict_names_the_columns_that_are_out_of_range(sensor, capsys):
    frame = readings(400, 0).head(3)
    frame.loc[1, "noise"], frame.loc[2, ["b", "site"]] = 9, (-9, "east")
    command("predict", sensor, frame)
    assert pd.read_csv("out.csv").out_of_range_columns.fillna("").tolist() == [
        "",
        "noise",
        "b; site",
    ]
    assert "noise (1)" in capsys.readouterr().out


@pytest.mark.parametrize(("power", "crosses"), [(1, True), (6, False)])
def test_only_an_even_calibration_crosses_zero_beyond_its_range(power, crosses):
    x = np.linspace(0, 1, 60) ** power
    model = fit("run", pd.DataFrame({"x": x, "y": x}), "model=linear").model
    model.keep_signs_(torch.from_numpy(x)[:, None])
    (lower,) = model.predict(pd.DataFrame({"x": [-0.5]})).lower
    assert lower == pytest.approx(-0.5 if crosses else 0, abs=0.01)


def test_the_command_and_python_give_the_same_level(sensor):
    frame = readings(20, 1)
    command("predict", sensor, frame, "level=0.99")
    upper = pd.read_csv("out.csv").upper
    assert upper.tolist() == pytest.approx(sensor.predict(frame, level=0.99).upper.tolist())
    assert (upper > sensor.predict(frame).upper).all()


def test_a_stored_threshold_decides_and_leaves_the_probabilities_alone(alarm):
    frame = faults(5000, 1)
    rows, found = nnfit.load(alarm.folder).predict(frame), evaluated(alarm, frame)
    recall = (rows.prediction[rows.y == "fault"] == "fault").mean()
    assert recall == pytest.approx(0.9, abs=0.05)
    assert (found["test"]["recall"], found["holds"]) == (pytest.approx(recall), True)
    assert rows.p_fault.mean() == pytest.approx((rows.y == "fault").mean(), abs=0.015)
    page = (alarm.folder / "report.html").read_text()
    shown = "ROC curve", "Precision and recall", "Reliability", "majority rate", "a recall of 0.9"
    assert all(words in page for words in shown)


@pytest.mark.parametrize(
    ("frame", "overrides", "said"),
    [
        (readings, ["threshold.cost=5"], "the target is a quantity"),
        (faults, ["threshold.label=broken"], "Choose from: fault, sound"),
        (faults, ["threshold.recall=0.9", "validation=none"], "held-out rows"),
    ],
)
def test_a_threshold_that_cannot_be_chosen_is_refused_before_training(frame, overrides, said):
    with pytest.raises(nnfit.UserError, match=said):
        nnfit.fit(frame(100, 0), "y", overrides, folder="run", quiet=True)
