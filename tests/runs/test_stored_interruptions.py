"""Runs that an earlier nnfit left unfinished go on from their checkpoints."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from nnfit.cli import run
from nnfit.engines.session import Session, threads

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(autouse=True, params=["format1", "format2"])
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / f"{request.param}-interrupted", tmp_path / "stored"))
    with threads(1):
        yield


@pytest.fixture
def shares(monkeypatch):
    """The share of its work that an engine has done, after each of its steps."""
    seen, tick = [], Session.tick

    def method(session, module, share):
        seen.append(share)
        tick(session, module, share)

    monkeypatch.setattr(Session, "tick", method)
    return seen


def assert_predicts_as_if_never_stopped(folder):
    assert run(["predict", f"run={folder}", "input=new.csv", "output=now.csv"]) == 0
    expected = pd.read_csv(f"{folder.replace('/', '')}.expected.csv")["prediction"]
    now = pd.read_csv("now.csv")["prediction"]
    pd.testing.assert_series_equal(now, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("folder", ["stacked", "standard", "lm"])
def test_a_stopped_run_goes_on_from_its_checkpoint(folder, shares):
    assert run(["train", f"resume={folder}"]) == 0
    assert min(shares) > 0.5
    assert_predicts_as_if_never_stopped(folder)


def test_a_stopped_sweep_trains_only_what_is_left(shares):
    finished = Path("sweep/3/model.pt").read_bytes()
    assert run(["train", "resume=sweep"]) == 0
    assert min(shares) > 0.5
    assert Path("sweep/3/model.pt").read_bytes() == finished
    for job in ("sweep/0", "sweep/3"):
        assert_predicts_as_if_never_stopped(job)


def test_a_run_on_default_recipes_finishes():
    assert run(["train", "resume=defaults"]) == 0
    assert json.loads(Path("defaults/metrics.json").read_text())["status"] == "ok"


@pytest.mark.parametrize("stored", ["format1"], indirect=True)
def test_a_file_that_has_not_changed_but_now_reads_otherwise_starts_over(shares):
    launch = Path("lm/launch.json")
    launch.write_text(json.dumps(json.loads(launch.read_text()) | {"data": "48:00000000"}))
    assert run(["train", "resume=lm"]) == 0
    assert min(shares) < 0.5
    assert_predicts_as_if_never_stopped("lm")


def test_other_data_or_settings_are_still_refused(capsys):
    launch = Path("stacked/launch.json")
    launch.write_text(launch.read_text().replace("width=4", "width=5"))
    assert run(["train", "resume=stacked"]) == 2
    assert "settings have changed" in capsys.readouterr().err
    pd.read_csv("rows.csv").eval("y = y + 1").to_csv("rows.csv", index=False)
    assert run(["train", "resume=lm"]) == 2
    assert "data has changed" in capsys.readouterr().err
