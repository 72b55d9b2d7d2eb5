"""Folders written by an earlier nnfit still open, and predict what they did then."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from nnfit.cli import run
from nnfit.inference.model import Model

STORED = Path(__file__).parents[1] / "stored"
INPUTS = {
    "thermometer": "readings.csv",
    "table": "table.csv",
    "images": "shapes",
    "text": "text.csv",
    "ratings": "ratings.csv",
    "sweep/1": "readings.csv",
}


@pytest.fixture(autouse=True, params=["format1", "format2"])
def _copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / request.param, tmp_path / "stored"))


def predict(folder):
    return run(["predict", f"run={folder}", f"input={INPUTS[folder]}", "output=now.csv"])


@pytest.mark.parametrize("folder", INPUTS)
def test_a_stored_run_predicts_as_it_did(folder):
    assert predict(folder) == 0
    expected = pd.read_csv(f"{Path(folder).parts[0]}.expected.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("folder", [*INPUTS, "sweep"])
def test_a_stored_folder_draws_its_report(folder):
    assert run(["report", f"run={folder}"]) == 0
    assert "<svg" in Path(folder, "report.html").read_text()


def test_a_finished_sweep_resumes_although_the_defaults_have_changed_since():
    model = Path("sweep/1/model.pt").read_bytes()
    assert run(["train", "resume=sweep"]) == 0
    assert Path("sweep/1/model.pt").read_bytes() == model


def test_the_stored_table_run_is_a_blend():
    assert len({part.architecture for part in Model.load(Path("table")).parts}) > 1


def test_a_newer_format_is_refused(capsys):
    model, metrics = Path("table/model.pt"), Path("table/metrics.json")
    torch.save(torch.load(model) | {"format": 99}, model)
    metrics.write_text(json.dumps({"format": 99}))
    assert (predict("table"), run(["report", "run=table"])) == (2, 2)
    assert capsys.readouterr().err.count("has format 99") == 2


@pytest.mark.parametrize("name", ["model.pt", "metrics.json", "record.msgpack"])
def test_a_file_that_is_cut_short_is_refused(name, capsys):
    path = Path("table", name)
    path.write_bytes(path.read_bytes()[:-20])
    assert (predict("table") if name == "model.pt" else run(["report", "run=table"])) == 2
    assert f"{name} is damaged" in capsys.readouterr().err
