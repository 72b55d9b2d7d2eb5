import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import nnfit
from nnfit.cli import run
from nnfit.runs.folder import read_record


def readings(rows, seed=0):
    """A load cell: nearly straight, in awkward units, with a little noise."""
    rng = np.random.default_rng(seed)
    counts = rng.uniform(1e5, 3e6, rows)
    return pd.DataFrame(
        {"counts": counts, "load": 7e-7 * counts - 3e-15 * counts**2 + rng.normal(0, 2e-4, rows)}
    )


def shop(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"size": rng.normal(50, 9, rows), "town": rng.choice(["A", "B", "C"], rows)}
    )
    frame["price"] = frame["size"] * frame.town.map({"A": 1, "B": 2, "C": 3}) + rng.normal(
        0, 2, rows
    )
    frame["grade"] = np.where(frame["size"] + rng.normal(0, 2, rows) > 50, "big", "small")
    frame.loc[::17, "size"] = np.nan
    return frame


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    frame = shop(120).drop(columns="grade")
    return nnfit.fit(frame, "price", folder=tmp_path_factory.mktemp("prices"), quiet=True)


def predict(run_folder, text, folder, code=0):
    (folder / "in.csv").write_text(text)
    places = f"run={run_folder}", f"input={folder / 'in.csv'}", f"output={folder / 'out.csv'}"
    assert run(["predict", *places]) == code
    return pd.read_csv(folder / "out.csv") if code == 0 else None


def test_a_calibration_reaches_its_noise_floor_and_its_interval_holds(train, tmp_path):
    readings(80).to_csv(tmp_path / "my cells, v=2.csv", index=False, sep=";", decimal=",")
    trained = train("data=table", "data.path=my cells, v=2.csv", "data.target=load")
    assert "Chosen by 10-fold validation" in trained.out
    fresh = nnfit.load(trained.folder).predict(readings(2000, seed=1))
    assert (fresh.prediction - fresh.load).std() < 1.25 * 2e-4
    assert 0.82 < fresh.load.between(fresh.lower, fresh.upper).mean() < 0.97
    assert trained.metrics["val"]["rmse"] < trained.metrics["baseline"]["val"]["rmse"] / 5


def test_pure_noise_gives_no_gain(tmp_path, capsys):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)), columns=list("abcdy"))
    metrics = nnfit.fit(frame, "y", folder=tmp_path).metrics
    assert "no gain" in capsys.readouterr().out
    assert metrics["val"]["mse"] > 0.97 * frame.y.var()


def test_mixed_targets_train_a_head_each(tmp_path):
    fitted = nnfit.fit(shop(300), ["price", "grade"], folder=tmp_path, quiet=True)
    assert max(fitted.model.parts, key=lambda part: part.share).architecture.name == "multitask"
    assert fitted.metrics["val"]["price"]["r2"] > 0.9
    assert fitted.metrics["val"]["grade"]["accuracy"] > 0.85
    rows = fitted.predict(shop(5, seed=1))
    assert {"prediction_price", "lower_price", "prediction_grade", "p_big_grade"} <= set(rows)


@pytest.mark.parametrize(
    "typed", [{"model": "branched"}, {"optimizer": "lm"}, {"optimizer": "lbfgs"}]
)
def test_a_typed_model_or_optimizer_is_obeyed(tmp_path, typed):
    frame = shop(150).drop(columns="price")
    fitted = nnfit.fit(frame, "grade", folder=tmp_path, quiet=True, validation="holdout", **typed)
    assert {part.architecture.name for part in fitted.model.parts} == {typed.get("model", "mlp")}
    assert read_record(tmp_path).recipe.optimizer.name == typed.get("optimizer", "adamw")
    rows = fitted.predict(shop(500, seed=1))
    assert (rows.prediction == rows.grade).mean() > 0.85
    assert np.allclose(rows.p_big + rows.p_small, 1)


def test_predict_takes_any_order_extras_gaps_and_unseen_levels(prices, tmp_path):
    text = "id,Town,size\n007,B,50\n=1+1,B,\n-3,Z,50\n4,B,500\n"
    rows = predict(prices.folder, text, tmp_path)
    added = ["prediction", "lower", "upper", "out_of_range", "out_of_range_columns"]
    assert list(rows) == ["id", "Town", "size", *added]
    assert rows.id.tolist() == ["007", "'=1+1", "-3", "4"]
    assert rows.out_of_range.tolist() == [False, False, True, True]
    assert rows.prediction[0] == pytest.approx(100, abs=3)
    assert rows.prediction.notna().all()
    same = prices.predict(pd.DataFrame({"size": [50], "town": ["B"]}))
    assert same.prediction[0] == pytest.approx(rows.prediction[0])


def test_a_bad_cell_is_named_and_leaves_the_old_output(prices, tmp_path, capsys):
    predict(prices.folder, "town,size\nA,50\n", tmp_path)
    kept = (tmp_path / "out.csv").read_text()
    predict(prices.folder, "town,size\nA,50\nA,51\nB,tall\n", tmp_path, code=2)
    message = capsys.readouterr().err
    assert all(word in message for word in ("in.csv", "4", "size", "tall"))
    assert (tmp_path / "out.csv").read_text() == kept


def test_predict_will_not_overwrite_its_input(prices, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("town,size\nA,50\n")
    assert run(["predict", f"run={prices.folder}", f"input={rows}", f"output={rows}"]) == 2


def test_a_saved_model_holds_no_training_rows(prices):
    saved, frame = (prices.folder / "model.pt").read_bytes(), shop(120).dropna()
    values = [*frame["size"], *frame.price]
    assert sum(np.float64(value).tobytes() in saved for value in values) <= 2  # the range's ends


def test_predicting_imports_neither_lightning_nor_hydra(prices, tmp_path):
    (tmp_path / "in.csv").write_text("town,size\nA,50\n")
    code = f"""
import sys
from nnfit.cli import run
assert run(["predict", "run={prices.folder}", "input=in.csv", "output=out.csv"]) == 0
assert not {{"lightning", "hydra", "matplotlib"}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
