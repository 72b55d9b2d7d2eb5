import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nnfit.evaluation.gain import is_clearly_lower

STORED = Path(__file__).parents[1] / "stored" / "format1"
TABLE = "data=table", "data.path=t.csv", "data.target=y"
QUICK = "optimizer=lm", "model.width=4", "trainer.max_epochs=25", "model.replicas=1"


def curve(rows, seed, path="t.csv", shift=0.0, noise=0.1):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, rows)
    frame = pd.DataFrame({"x": x, "y": x**2 + shift + random.normal(0, noise, rows)})
    frame.to_csv(path, index=False)
    return frame


def kinds(trained):
    return [finding["kind"] for finding in trained.metrics["findings"]]


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_a_gain_does_not_depend_on_the_unit(unit):
    losses = np.random.default_rng(0).chisquare(1, 100) * unit
    assert is_clearly_lower(0.7 * losses, losses)
    assert not is_clearly_lower(losses, 0.7 * losses)


@pytest.mark.parametrize(("units", "size"), [(4, 10), (30, 5), (200, 1)])
def test_equal_models_seldom_differ_however_their_rows_are_tied(units, size):
    trials = np.random.default_rng(0).chisquare(1, (400, 2, units)).repeat(size, axis=2)
    tied = np.arange(units).repeat(size)
    assert np.mean([is_clearly_lower(*pair, tied) for pair in trials]) < 0.05


def test_the_verdict_follows_a_test_file_that_contradicts_it(train):
    curve(100, 0), curve(100, 1, "same.csv"), curve(100, 2, "shifted.csv", shift=8)
    agreed = train(*TABLE, *QUICK, "data.test_path=same.csv")
    assert (kinds(agreed), agreed.metrics["gain"]) == ([], "baseline")
    shifted = train(*TABLE, *QUICK, "data.test_path=shifted.csv")
    assert kinds(shifted) == ["test_mismatch"]
    assert "contradicts" in shifted.out and "interval holds only 0%" in " ".join(
        shifted.out.split()
    )
    assert "healthy" not in shifted.out and "held-out MSE 0" not in shifted.out


def test_a_drift_is_a_finding(train):
    frame = curve(200, 0).assign(day=pd.date_range("2020-01-01", periods=200))
    frame.assign(y=frame.y + np.sin(np.arange(200) / 9)).to_csv("t.csv", index=False)
    trained = train(*TABLE, *QUICK)
    assert "drift" in kinds(trained)
    assert "from the time just after" in trained.out


def test_a_small_holdout_is_admitted(train):
    curve(60, 0)
    assert "only 12 independent rows" in train(*TABLE, *QUICK, "validation=holdout").out


def test_the_same_rows_are_not_scored_again_and_the_printed_command_trains_longer(train):
    first = train("trainer.max_epochs=300")
    second = train(f"model.start_from={first.folder}", "trainer.max_epochs=100")
    assert "val" not in second.metrics
    assert second.metrics["start"]["train"]["mse"] == pytest.approx(first.metrics["train"]["mse"])
    notes = (second.folder / "train.log").read_text()
    command = shlex.split(notes.partition("still be scored: ")[2].splitlines()[0])
    assert command == ["nnfit", "train", "trainer.max_epochs=400"]


def test_only_new_rows_are_scored_down_a_chain_and_a_setback_is_a_finding(train):
    rows = curve(90, 0)
    rows[:30].to_csv("t.csv", index=False)
    earlier = train(*TABLE, *QUICK)
    for stop, rate in ((60, 1e-9), (90, 1.0)):
        rows[:stop].to_csv("t.csv", index=False)
        options = f"optimizer.lr={rate}", "trainer.max_epochs=3", "validation.folds=2"
        earlier = train(*TABLE, f"model.start_from={earlier.folder}", *options)
        assert f"trained on {stop - 30} of these rows" in earlier.out
        assert ("worse_than_start" in kinds(earlier)) == (rate == 1.0)
    assert earlier.metrics["start"]["val"]["mse"] < earlier.metrics["val"]["mse"]


def test_a_format_1_run_has_its_rows_read_again_or_the_doubt_is_said(train):
    again = train(f"model.start_from={STORED / 'thermometer'}", "trainer.max_epochs=1")
    assert "val" not in again.metrics
    rows = pd.read_csv(STORED / "table.csv")  # a few of those that it was trained on
    rows.to_csv("t.csv", index=False)
    options = f"model.start_from={STORED / 'table'}", "trainer.max_epochs=1", "validation=holdout"
    assert "which is not known" in train(*TABLE, *options).out
