"""What `nnfit.fit` takes as a target, and training with no folder."""

import numpy as np
import pandas as pd
import pytest

import nnfit
from nnfit.errors import UserError
from nnfit.pipeline.frames import _with_targets, fit_in_memory

FRAME = pd.DataFrame({"x": np.linspace(1, 3, 30)}, index=range(60, 0, -2)).eval("y = 2 * x + 1")


@pytest.mark.parametrize(
    ("frame", "target", "name"),
    [
        (FRAME, ["y"], "y"),
        (FRAME, FRAME.y, "y"),
        (FRAME, FRAME[["y"]], "y"),
        (FRAME, FRAME.y.to_numpy(), "y"),
        (FRAME.assign(y=0), FRAME.y, "y"),
        (FRAME[["x"]], FRAME.y, "y"),
        (FRAME[["x"]], FRAME.y.tolist(), "target"),
        (FRAME[["x"]], FRAME.y.rename(None), "target"),
    ],
)
def test_a_target_may_be_given_by_its_values_and_is_then_no_input(frame, target, name):
    whole, names = _with_targets(frame, target)
    assert names == [name]
    pd.testing.assert_frame_equal(whole, FRAME.set_axis(["x", name], axis="columns"))


@pytest.mark.parametrize(("target", "cause"), [(FRAME.y[:9], "9 values"), (FRAME.y[::-1], "index")])
def test_values_that_do_not_match_the_rows_are_refused(target, cause):
    with pytest.raises(UserError, match=cause):
        fit_in_memory(FRAME, target)


def test_training_in_memory_prints_nothing_and_leaves_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    result = fit_in_memory(FRAME, FRAME.y, ["trainer.max_epochs=5", "validation=holdout"])
    predicted = result.model.predict(pd.DataFrame({"x": [2.0]})).prediction
    assert predicted.item() == pytest.approx(5, abs=0.01)
    assert (*capfd.readouterr(), list(tmp_path.iterdir())) == ("", "", [])


QUICK = ["trainer.max_epochs=5", "validation=holdout", "model=linear"]


def test_a_quiet_fit_is_saved_at_once_and_drawn_when_its_folder_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted = nnfit.fit(FRAME, "y", QUICK, quiet=True)
    (saved,) = tmp_path.rglob("model.pt")
    assert nnfit.load(saved).metrics["val"] == fitted.metrics["val"]
    assert not saved.with_name("report.html").exists()
    assert (fitted.folder / "report.html").exists()


def test_a_fit_without_a_folder_is_the_same_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted = nnfit.fit(FRAME, "y", QUICK, folder=False)
    assert not list(tmp_path.iterdir())
    assert fitted.predict(FRAME).equals(nnfit.fit(FRAME, "y", QUICK).predict(FRAME))
    with pytest.raises(UserError, match="folder=False"):
        fitted.folder  # noqa: B018
