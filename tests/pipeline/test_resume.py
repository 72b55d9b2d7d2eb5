"""Signals, kills and full disks lose nothing, and what cannot be resumed is refused."""

import errno
import json
import multiprocessing
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

import nnfit
from nnfit.cli import main, run
from nnfit.config.composing import Composed
from nnfit.engines.session import Session, threads
from nnfit.pipeline.checksums import values
from nnfit.pipeline.plan import Planner
from nnfit.recipe import Recipe
from nnfit.runs.claims import claimed
from nnfit.runs.files import load_tensors, save_tensors

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="faults are staged in forks")

TABLE = "data=table data.path=rows.csv data.target=y validation=kfold validation.folds=2"
NOISY = (
    f"{TABLE} model=mlp model.width=6 model.depth=1 model.dropout=0.2 optimizer=adamw "
    "optimizer.lr=0.2 schedule=cosine data.batch_size=8 trainer.max_epochs=8 trainer.patience=2"
)
COMMANDS = {
    "stacked": f"{NOISY} engine=stacked",
    "standard": f"{NOISY} engine=standard",
    "lm": f"{TABLE} optimizer=lm model.width=3 trainer.max_epochs=12",
    "recipes": f"{TABLE} trainer.max_epochs=12",
    "stacked sweep": f"{NOISY} engine=stacked -m seed=0,1,2",
    "standard sweep": f"{NOISY} engine=standard trainer.record=false -m seed=0,1,2",
}
QUICK = ["trainer.max_epochs=3", "validation=none", "trainer.record=false"]


def write_rows(shift=0.0):
    x = np.random.default_rng(0).normal(size=(48, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": np.sin(2 * x[:, 0]) * x[:, 1] + shift})
    frame.to_csv("rows.csv", index=False)
    return frame


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    """Two workers of one thread each, whatever the machine."""
    monkeypatch.chdir(tmp_path)
    for module in ("pipeline.training", "sweep.local"):
        monkeypatch.setattr(f"nnfit.{module}.usable_cores", lambda *_: 2)
    write_rows()
    with threads(1):
        yield


def line(kind, folder="out"):
    words = COMMANDS[kind].split()
    key = "hydra.sweep.dir" if "-m" in words else "hydra.run.dir"
    return ["train", *words, "trainer.checkpoint_seconds=0", f"{key}={folder}"]


def logged(folder):
    records = (
        raw for path in folder.glob("events.*") for raw in RawEventFileLoader(str(path)).Load()
    )
    events = map(Event.FromString, records)
    return sorted((v.tag, e.step, repr(v.simple_value)) for e in events for v in e.summary.value)


def outcome(folder):
    """Every file's name, the results byte for byte, and every point in TensorBoard."""
    found = {}
    for path in Path(folder).rglob("*"):
        name = str(path.relative_to(folder))
        if path.name.startswith("events."):
            found[f"{Path(name).parent}/events"] = logged(path.parent)
        elif path.name != ".lock":
            exact = path.name in ("model.pt", "metrics.json", "leaderboard.csv")
            found[name] = path.read_bytes() if exact else None
    return found


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    outcomes = {}

    def of(kind):
        if kind not in outcomes:
            folder = tmp_path_factory.mktemp("whole")
            assert run(line(kind, folder)) == 0
            outcomes[kind] = outcome(folder)
        return outcomes[kind]

    return of


def suffer(arguments, fault):
    """Run the command in a process group of its own, with `fault` staged. Returns the exit code."""

    def command():
        os.setsid()
        fault(pytest.MonkeyPatch())
        main(arguments)

    process = multiprocessing.get_context("fork").Process(target=command)
    process.start()
    process.join()
    return process.exitcode


def before(owner, name, when, act):
    def stage(patch):
        original = getattr(owner, name)

        def method(*arguments, **options):
            if when(*arguments):
                act()
            return original(*arguments, **options)

        patch.setattr(owner, name, method)

    return stage


def in_training(act):
    return before(Session, "tick", lambda _session, _module, share: share > 0.15, act)


def in_reading(act):
    return before(Planner, "plan", lambda *_: True, act)


def in_writing(pattern, act):
    """With the draft written, and not yet renamed."""
    return before(Path, "replace", lambda _draft, path: path.match(pattern), act)


def ctrl_c():
    os.killpg(0, signal.SIGINT)


def terminate():
    os.kill(os.getpgid(0), signal.SIGTERM)


def kill():
    os.killpg(0, signal.SIGKILL)


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def status(folder):
    return json.loads(Path(folder, "metrics.json").read_text())["status"]


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def hinted(err):
    (hint,) = [text for text in err.splitlines() if text.startswith("To go on: nnfit ")]
    return shlex.split(hint.removeprefix("To go on: nnfit "))


@pytest.mark.parametrize(
    ("kind", "act"),
    [
        ("stacked", ctrl_c),
        ("standard", terminate),
        ("lm", terminate),
        ("recipes", ctrl_c),
        ("stacked sweep", ctrl_c),
        ("standard sweep", ctrl_c),
    ],
)
def test_a_signal_saves_and_the_printed_command_finishes_alike(kind, act, uninterrupted, capfd):
    expected = uninterrupted(kind)
    arguments = [word for word in line(kind) if "checkpoint_seconds" not in word]
    assert suffer(arguments, in_training(act)) == 130
    err = capfd.readouterr().err
    assert "Traceback" not in err
    assert {status(path.parent) for path in Path("out").rglob("metrics.json")} == {"interrupted"}
    assert list(Path("out").rglob("checkpoints/*.pt"))
    assert run(hinted(err)) == 0
    assert outcome("out") == expected


@pytest.mark.parametrize("kind", ["stacked", "standard"])
def test_a_second_signal_does_not_cut_the_saving_short(kind):
    def twice(patch):
        in_training(ctrl_c)(patch)
        in_writing("checkpoints/*", terminate)(patch)

    assert suffer([word for word in line(kind) if "checkpoint_seconds" not in word], twice) == 130
    assert Path("out/checkpoints/0.pt").exists()


@pytest.mark.parametrize(
    ("kind", "fault", "code"),
    [
        ("standard", in_training(kill), -9),
        ("recipes", in_training(kill), -9),
        ("stacked", in_writing("report.html", kill), -9),
        ("stacked sweep", in_writing("1/metrics.json", kill), -9),
        ("stacked sweep", in_writing("?/report.html", kill), -9),
        ("standard sweep", in_writing("2/checkpoints/0.pt", kill), -9),
        ("lm", in_reading(terminate), 130),
        ("lm", in_writing("metrics.json", ctrl_c), 130),
        ("recipes", in_writing("checkpoints/*", disk_full), 1),
        ("stacked sweep", in_writing("1/model.pt", disk_full), 1),
    ],
)
def test_a_fault_anywhere_loses_nothing(kind, fault, code, uninterrupted, capfd):
    expected = uninterrupted(kind)
    assert suffer(line(kind), fault) == code
    err = capfd.readouterr().err
    assert "Traceback" not in err
    assert code == -9 or hinted(err) == ["train", "resume=out"]
    assert code != 1 or err.count("No space left") == 1
    assert code != 130 or status("out") == "interrupted"
    done = [path.parent for path in Path("out").glob("?/metrics.json")]
    models = {job / "model.pt" for job in done if status(job) == "ok"}
    written = {path: path.stat().st_mtime_ns for path in models}
    assert run(["train", "resume=out"]) == 0
    assert outcome("out") == expected
    assert {path: path.stat().st_mtime_ns for path in models} == written


def test_a_signal_during_the_imports_leaves_a_run_to_resume():
    program = (
        "import signal, sys; from nnfit.cli import main\n"
        "sys.addaudithook(lambda event, details: event == 'import' and details[0] in "
        "('hydra', 'torch') and signal.raise_signal(signal.SIGINT))\n"
        "main()"
    )
    command = [sys.executable, "-c", program, "train", "hydra.run.dir=out"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "To go on: nnfit train resume=out\n")
    assert status("out") == "interrupted"


def test_no_worker_outlives_a_killed_sweep():
    reader, writer = os.pipe()

    def orphan():
        os.kill(os.getpgid(0), signal.SIGKILL)
        signal.alarm(20)
        signal.signal(signal.SIGALRM, lambda *_: os.write(writer, b"alive") and os._exit(1))
        signal.pause()

    assert suffer(line("stacked sweep"), in_training(orphan)) == -9
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        assert pipe.read() == b""  # which ends when the last process that holds it does


def test_a_worker_that_dies_fails_its_own_job_alone(uninterrupted):
    expected = uninterrupted("standard sweep")
    fault = in_writing("1/checkpoints/0.pt", lambda: signal.raise_signal(signal.SIGKILL))
    assert suffer(line("standard sweep"), fault) == 1
    assert [status(f"out/{job}") for job in range(3)] == ["ok", "failed", "ok"]
    assert run(["train", "resume=out/1"]) == 0
    assert Path("out/1/model.pt").read_bytes() == expected["1/model.pt"]


@pytest.fixture
def refused(capfd):
    def check(*arguments):
        """Returns the message, and checks that no file has changed."""
        files, _ = snapshot("."), capfd.readouterr()
        assert run(["train", *arguments]) == 2
        assert snapshot(".") == files
        return capfd.readouterr().err

    return check


@pytest.mark.parametrize("kind", ["stacked", "stacked sweep"])
def test_what_cannot_be_resumed_is_refused_with_the_cause(kind, refused):
    assert suffer(line(kind), in_training(ctrl_c)) == 130
    assert "Leave out seed=9" in refused("resume=out", "seed=9")
    with claimed(Path("out"), "resume", resuming=True):
        for folder in ["out", *Path("out").glob("0")]:
            assert "out is in use" in refused(f"resume={folder}")

    checkpoint, launch = next(Path("out").glob("checkpoints/*.pt")), Path("out/launch.json")
    for path, spoil, cause in [
        (checkpoint, lambda content: content[:-100], "is damaged"),
        (launch, lambda content: content[:20], "is damaged"),
        (launch, lambda content: content.replace(b'"format": ', b'"format": 9'), "Upgrade"),
        (launch, lambda content: content.replace(b"width=6", b"width=7"), "settings have changed"),
    ]:
        content = path.read_bytes()
        path.write_bytes(spoil(content))
        assert cause in refused("resume=out")
        path.write_bytes(content)

    write_rows(shift=1e-3)
    assert "data has changed" in refused("resume=out")
    Path("rows.csv").unlink()
    assert "rows.csv" in refused("resume=out")


def test_a_changed_byte_is_noticed_or_harmless():
    path, weights = Path("file.pt"), torch.arange(8.0)
    save_tensors(path, {"weights": weights})
    content = path.read_bytes()
    for at in range(0, len(content), 3):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x8C]) + content[at + 1 :])
        try:
            assert torch.equal(load_tensors(path)["weights"], weights)
        except nnfit.UserError as error:
            assert "is damaged" in str(error)


def test_a_run_resumes_from_another_directory_without_entering_it(uninterrupted, monkeypatch):
    expected = uninterrupted("lm")
    assert suffer(line("lm"), in_training(ctrl_c)) == 130
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    shutil.move("../out", "moved (1), a=b")
    entered = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "chdir", entered.append)
        assert run(["train", "resume=moved (1), a=b"]) == 0
    assert not entered
    assert outcome("moved (1), a=b") == expected


@pytest.mark.parametrize(
    "stored",
    [
        "model.source=theirs.Net",
        "++model={source:theirs.Net}",
        "model=${oc.create:{source:theirs.Net}}",
        r"data.path=$\{oc.env\:HOME\}",
        "experiment=../../theirs",
        "+model@hydra.callbacks.a=mlp",
        "+hydra.callbacks.a._target_=theirs.Callback",
        "hydra.launcher._target_=theirs.Launcher",
        "hydra.searchpath=[pkg://theirs]",
        "+hydra.job.env_set.CXX=theirs",
        "--experimental-rerun=theirs.pickle",
    ],
)
def test_a_stored_setting_that_could_run_code_is_not_taken_unasked(stored, refused):
    Path("out").mkdir()
    launch = {"overrides": [stored], "directory": ".", "format": 1}
    Path("out/launch.json").write_text(json.dumps(launch))
    cause = "is damaged" if stored.startswith("-") else f"add: {shlex.quote(stored)}"
    assert cause in refused("resume=out")


def test_a_config_dir_is_named_again_and_must_not_have_changed(refused, capfd):
    mine = Path("mine/experiment/wide.yaml")
    mine.parent.mkdir(parents=True)
    mine.write_text("# @package _global_\nmodel: {width: 5}")
    arguments = ["train", "experiment=wide", "--config-dir", "mine", *QUICK, "hydra.run.dir=out"]
    assert suffer(arguments, in_training(ctrl_c)) == 130
    hint = hinted(capfd.readouterr().err)
    assert "add: --config-dir=" in refused("resume=out")
    mine.write_text(mine.read_text().replace("5", "6"))
    assert "settings have changed" in refused(*hint[1:])
    mine.write_text(mine.read_text().replace("6", "5"))
    assert run(hint) == 0
    assert json.loads(Path("out/metrics.json").read_text())["parameters"] == 16


def test_the_model_that_a_run_starts_from_must_not_have_changed(refused):
    for seed in (0, 1):
        assert run(["train", *QUICK, f"seed={seed}", f"hydra.run.dir=base{seed}"]) == 0
    arguments = ["train", *QUICK, "model.start_from=base0", "hydra.run.dir=out"]
    assert suffer(arguments, in_training(ctrl_c)) == 130
    original = Path("base0/model.pt").read_bytes()
    shutil.copy("base1/model.pt", "base0")
    assert "model.start_from=base0 has changed" in refused("resume=out")
    Path("base0/model.pt").write_bytes(original)
    assert run(["train", "resume=out"]) == 0


def test_a_run_begun_before_a_key_was_added_resumes(monkeypatch):
    from_trees = Composed.from_trees

    def without_the_key(tree, hydra):
        del tree["model"]["pool"]
        return from_trees(tree, hydra)

    with monkeypatch.context() as patch:
        patch.setattr(Composed, "from_trees", without_the_key)
        assert suffer(["train", *QUICK, "hydra.run.dir=out"], in_training(ctrl_c)) == 130
    assert "pool" not in Path("out/.hydra/config.yaml").read_text()
    launch = json.loads(Path("out/launch.json").read_text())
    del launch["origin"]
    Path("out/launch.json").write_text(json.dumps(launch))
    assert run(["train", "resume=out"]) == 0


def test_the_checksum_of_a_recipe_depends_on_its_values_alone():
    class Later(msgspec.Struct):
        added: int = 3
        max_epochs: int = 5000
        batch_size: int | None = None

    recipe = values(Recipe(max_epochs=7, batch_size=2))
    assert recipe == values(Later(max_epochs=7, batch_size=2))
    assert recipe != values(Later(max_epochs=7, batch_size=2, added=4))


def test_a_run_on_a_frame_says_that_it_cannot_be_resumed(refused):
    nnfit.fit(write_rows(), "y", QUICK, folder="out", quiet=True, model="linear")
    assert "DataFrame" in refused("resume=out")


def test_a_finished_run_is_never_overwritten(refused):
    assert run(["train", *QUICK, "hydra.run.dir=out"]) == 0
    assert "already holds a run" in refused("hydra.run.dir=out", "hydra.output_subdir=.hydra")
    assert "already holds a run" in refused("-m", "seed=1,2", "hydra.sweep.dir=out")
    files = snapshot("out")
    assert run(["train", "resume=out"]) == 0
    assert snapshot("out") == files
    Path("out/model.pt").write_bytes(b"PK")
    assert "model.pt is damaged" in refused("resume=out")
    Path("other/.hydra").mkdir(parents=True)
    assert "already holds .hydra" in refused("hydra.run.dir=other")


def test_runs_started_in_one_second_get_their_own_folders():
    program = "from nnfit.config.composing import compose; print(compose([])[1].name[9:])"
    assert len({subprocess.check_output([sys.executable, "-c", program]) for _ in range(2)}) == 2
