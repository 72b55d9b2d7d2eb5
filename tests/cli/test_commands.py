"""A newcomer's first slips get an answer that says what to type."""

import logging
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nnfit
from nnfit.cli import COMMANDS, run

STORED = Path(__file__).parents[1] / "stored" / "format1"
READINGS = f"input={STORED / 'readings.csv'}"


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Hydra's help leaves the root logger writing to this test's captured output.
    monkeypatch.setattr(logging.root, "handlers", [])
    level = logging.root.level
    yield
    logging.root.setLevel(level)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_its_own_help(name, capsys):
    for arguments in ([name, "--help"], ["help", name]):
        assert run(arguments) == 0
        assert capsys.readouterr().out.startswith(f"nnfit {name} ")


def test_the_version_is_printed(capsys):
    assert run(["--version"]) == 0
    assert capsys.readouterr().out.startswith("nnfit 0.")


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet", "out.csv.gz"])
def test_csv_is_never_written_under_another_formats_name(name, capsys):
    assert run(["predict", f"run={STORED / 'thermometer'}", READINGS, f"output={name}"]) == 2
    assert "ends in .csv" in capsys.readouterr().err
    assert not Path(name).exists()


@pytest.mark.parametrize(
    ("place", "said"),
    [("nowhere", "does not exist"), ("a.onnx", "is an export"), (STORED / "sweep", "is a sweep")],
    ids=["missing", "export", "sweep"],
)
def test_what_is_not_a_run_is_called_by_its_name(place, said, capsys):
    Path("a.onnx").touch()
    assert run(["predict", f"run={place}", READINGS, "output=out.csv"]) == 2
    assert said in capsys.readouterr().err


def test_inspect_reads_the_users_own_configs(capsys):
    Path("my configs/experiment").mkdir(parents=True)
    Path("my configs/experiment/mine.yaml").write_text("# @package _global_\nmodel: {width: 7}")
    assert run(["inspect", "--config-dir", "my configs", "experiment=mine"]) == 0
    assert "22 parameters" in capsys.readouterr().out


@pytest.mark.parametrize(("argument", "said"), [("cells", "run=DIR"), ("-m", "--multirun")])
def test_inspect_says_what_it_does_not_take(argument, said, capsys):
    assert run(["inspect", argument]) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("-m hydra.run.dir=a", "Use hydra.sweep.dir."),
        ("hydra.sweep.dir=a", "Use hydra.run.dir."),
        ("-m hydra.run.dir=a hydra.sweep.dir=a", ""),
    ],
)
def test_a_folder_that_would_be_ignored_gets_a_note(arguments, said, capsys):
    assert run(["train", *arguments.split(), "--hydra-help"]) == 0
    assert capsys.readouterr().err.partition("-m. ")[2].strip() == said


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("report run=nowhere", "it does not exist"),
        ("train -sc", "install=bash"),
        ("train --experimental-rerun config.pickle", "resume=DIR"),
        ("train data=table data.path=cells.csv data.target=a,b", "[a,b]"),
    ],
)
def test_a_slip_is_answered_with_its_cause(arguments, said, capsys):
    Path("cells.csv").write_text("a,b,c\n" + "".join(f"{n},{n % 3},{n % 7}\n" for n in range(20)))
    assert run(arguments.split()) == 2
    assert said in capsys.readouterr().err


def test_fit_takes_overrides_as_the_command_line_does():
    frame = pd.DataFrame({"T (C)": np.arange(20.0) % 7, "x": np.arange(20.0) % 5, "y": range(20)})
    quick = {"model": "linear", "optimizer": "lm", "validation": "none", "quiet": True}
    fitted = nnfit.fit(frame, frame.columns[-1:], "data.drop=[T (C)]", **quick)
    assert fitted.predict(frame[["x"]]).prediction.notna().all()


def test_a_refused_table_does_not_wait_for_lightning(script):
    Path("few.csv").write_text("x,y\n1,2\n")
    command = [script[0], "-X", "importtime", script[1], "data=table", "data.path=few.csv"]
    ended = subprocess.run([*command, "data.target=y"], capture_output=True, text=True, check=False)
    assert ended.returncode == 2
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "torch" in imported
    assert "lightning" not in imported
