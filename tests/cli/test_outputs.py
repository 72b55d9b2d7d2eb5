"""A command replaces an earlier output of its own kind, and nothing else."""

import errno
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from nnfit import UserError
from nnfit.cli import run
from nnfit.cli.outputs import checked_output
from nnfit.runs.folder import LAUNCH, Launch, write_json

STORED = Path(__file__).parents[1] / "stored" / "format1"
RUN = f"run={STORED / 'thermometer'}"
EXPORTS = ("m.onnx", "m.pt2")


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["table", "thermometer", "text", "images", "ratings"])
def test_the_released_versions_predictions_are_replaced(name):
    earlier = Path(shutil.copy(STORED / f"{name}.expected.csv", "p.csv"))
    assert checked_output(earlier, "predict") == earlier


@pytest.mark.parametrize(
    "content",
    [
        b"x,y\n1,2\n",
        b'"x","prediction"\n1,2\n',
        b'"prediction","lower","upper","out_of_range","checked by"\n',
        pd.read_csv(STORED / "thermometer.expected.csv").to_csv(index=False).encode(),
        b"\n",
        (STORED / "table" / "model.pt").read_bytes(),
    ],
    ids=["table", "own prediction", "annotated", "saved again", "blank", "model"],
)
@pytest.mark.parametrize("kind", ["predict", "onnx", "pt2", "c", "numpy", "xlsx"])
def test_a_users_file_is_kept(kind, content):
    Path("mine").write_bytes(content)
    with pytest.raises(UserError, match="not an earlier"):
        checked_output(Path("mine"), kind)


def test_predictions_that_a_run_was_trained_on_are_kept(tmp_path):
    earlier = Path(shutil.copy(STORED / "table.expected.csv", "p.csv"))
    Path("run").mkdir()
    write_json(Path("run", LAUNCH), Launch(["data=table", "data.path='p.csv'"], str(tmp_path)))
    with pytest.raises(UserError, match="an input"):
        checked_output(earlier, "predict", Path("run"))


def test_an_empty_file_is_replaced_and_a_pipe_is_not():
    Path("made by mktemp").touch()
    checked_output(Path("made by mktemp"), "onnx")
    os.mkfifo("pipe")
    with pytest.raises(UserError, match="not a file"):
        checked_output(Path("pipe"), "onnx")


@pytest.mark.parametrize(
    "line", ["output=m.csv", "output=model.PT", "format=onnx output=m.pt2", "output=m.onnx.gz"]
)
def test_a_suffix_that_names_another_format_is_refused(line, capsys):
    assert run(["export", RUN, *line.split()]) == 2
    assert "ends in .onnx" in capsys.readouterr().err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_replaces_its_own_kind_and_keeps_its_permissions_and_links(name):
    assert run(["export", RUN, f"output={name}"]) == 0
    (path := Path(name)).chmod(0o640)
    first = path.stat().st_ino
    (link := path.with_stem("latest")).symlink_to(path)
    assert run(["export", RUN, f"output={link}"]) == 0
    assert link.is_symlink()
    assert path.stat().st_ino != first
    assert path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(UserError, match="not an earlier"):
        checked_output(path.rename("plain"), "pt2" if name == "m.onnx" else "onnx")


def test_a_full_disk_ends_a_pt2_export_with_1(monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert run(["export", RUN, "output=m.pt2"]) == 1
    assert "No space left on device: 'm.pt2'" in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_a_folder_loses_only_the_files_of_the_same_command():
    def check(folder, kind="evaluate"):
        return checked_output(Path(folder), kind, files=("report.html", "metrics.json"))

    Path("notes.txt").write_text("mine")
    assert check(".") == Path()
    with pytest.raises(UserError, match=r"metrics\.json"):
        check(STORED / "table")
    with pytest.raises(UserError, match="not a folder"):
        check("notes.txt")
    Path("metrics.json").write_text("{}")
    Path("report.html").write_text('<meta name="generator" content="nnfit evaluate">')
    assert check(".") == Path()
    with pytest.raises(UserError, match="not an earlier explanation"):
        check(".", "explain")
