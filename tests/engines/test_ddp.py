"""Two CPU processes against one. They meet through a file, and talk on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from nnfit.cli import run
from nnfit.engines.ddp import team
from nnfit.engines.session import Session
from nnfit.inference.model import Model
from nnfit.runs.folder import read_metrics, read_record

ONE, TWO = "engine=standard", "trainer.devices=2"
SHORT = ["trainer.max_epochs=6", "validation=holdout", "validation.share=0.25"]
SYNTHETIC = ["data.path=null", "trainer.max_epochs=1", "trainer.precision=32", "data.augment=false"]
SGD = ["optimizer=sgd", "optimizer.lr=0.01"]
BY_RANK = ("auc", "average_precision")
NOISY = [*SHORT, TWO, "model.dropout=0.2", "data.batch_size=4"]

pytestmark = pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")


@pytest.fixture(scope="module", autouse=True)
def _one_team():
    yield
    team.dismiss()


def weights(folder):
    return [part.weights for part in Model.load(folder).parts]


def numbers(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    curves = {tag: torch.tensor(c) for tag, c in read_record(folder).history.curves.items()}
    # Scores by rank jump when the last bit breaks a tie between two copies of a row.
    scores = {
        rows: {key: value for key, value in metrics.get(rows, {}).items() if key not in BY_RANK}
        for rows in ("train", "val")
    }
    return scores | {"curves": curves}


def assert_same_run(folder, reference):
    assert_close(weights(folder), weights(reference), rtol=1e-5, atol=1e-5)
    assert_close(numbers(folder), numbers(reference), rtol=1e-5, atol=1e-5)


def at_step(monkeypatch, step, action):
    tick = Session.tick

    def tick_and_act(session, module, share):
        tick(session, module, share)
        if module.is_watched and module.step == step:
            action()

    monkeypatch.setattr(Session, "tick", tick_and_act)


def follower():
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    (pid,) = (p for p in children if b"ddp.follower" in Path(f"/proc/{p}/cmdline").read_bytes())
    return int(pid)


CASES = {
    "uneven shares": ["trainer.max_epochs=12", "validation=kfold", "validation.folds=2"],
    "empty shares": [*SHORT, "data.batch_size=1", "trainer.gradient_clip_val=1"],
    "one held-out row": [*SHORT, "validation.share=0.1"],
    "batch norm": [*SHORT, *SGD, "model.norm=batch", "data.batch_size=3", "trainer.precision=64"],
    "L-BFGS": [*SHORT, "optimizer=lbfgs", "model=linear", "trainer.precision=64"],
    "frozen layers": [*SHORT, "model.freeze=hidden_linear"],
    "images": ["data=images", *SYNTHETIC, *SGD, "model.dropout=0", "model.width=4"],
    "flags": [
        *SHORT,
        "data.batch_size=2",
        "+trainer.accumulate_grad_batches=2",
        "+trainer.max_steps=7",
    ],
    "text": ["data=text", *SYNTHETIC, *SGD, "model.dropout=0"],
}


@pytest.mark.parametrize("case", CASES)
def test_two_processes_match_one(train, case):
    one, two = train(*CASES[case], ONE), train(*CASES[case], TWO)
    assert_same_run(two.folder, one.folder)
    assert len(list(two.folder.rglob("*tfevents*"))) == len(list(one.folder.rglob("*tfevents*")))


def test_two_processes_weigh_rows_as_one_does(train):
    rows = "".join(f"{n},{n * n % 7},{1 + n % 5 * 4}\n" for n in range(24))
    Path("rows.csv").write_text(f"x,y,count\n{rows}")
    table = "data=table data.path=rows.csv data.target=y data.inputs=x model=linear optimizer=sgd"
    settings = [*table.split(), *SHORT, "data.batch_size=5"]
    one, two = (train(*settings, "++data.weight=count", how) for how in (ONE, TWO))
    assert_same_run(two.folder, one.folder)
    assert train(*settings, ONE).metrics["train"] != one.metrics["train"]


def test_a_sweep_on_two_processes_matches_one(train):
    jobs = ["-m", *SHORT, "optimizer.lr=0.01,0.1", "data.batch_size=3", "hydra.launcher.workers=1"]
    one, two = train(*jobs, ONE), train(*jobs, TWO)
    assert two.job(0)["train"] != two.job(1)["train"]
    for job in "01":
        assert_same_run(two.folder / job, one.folder / job)


def test_ranks_stop_early_together(train):
    settings = [*SHORT, "trainer.max_epochs=200", "trainer.patience=4", "optimizer.lr=0.5"]
    one, two = train(*settings, ONE), train(*settings, TWO)
    assert read_record(two.folder).history.steps == read_record(one.folder).history.steps
    assert read_record(two.folder).history.steps[-1] < 200


def test_ranks_diverge_together(train):
    settings = [*SHORT, "optimizer=sgd", "optimizer.lr=1e9", "model=linear"]
    one, two = train(*settings, ONE, code=1), train(*settings, TWO, code=1)
    assert two.metrics["status"] == "diverged"
    assert read_record(two.folder).history.steps == read_record(one.folder).history.steps


@pytest.mark.skipif(sys.platform != "linux", reason="finds the other rank in /proc")
def test_a_run_survives_a_signal_to_either_rank_and_the_loss_of_one(train, monkeypatch, capfd):
    whole = train(*NOISY)
    folder = whole.folder.with_name("troubled")
    command = [*NOISY, "trainer.checkpoint_seconds=0", f"hydra.run.dir={folder}"]
    for step, pid, number, code, status in [
        (2, follower, signal.SIGTERM, 130, "interrupted"),
        (8, follower, signal.SIGKILL, 1, "failed"),
        (12, os.getpid, signal.SIGTERM, 130, "interrupted"),
    ]:
        with monkeypatch.context() as patch:
            at_step(patch, step, lambda pid=pid, number=number: os.kill(pid(), number))
            assert run(["train", *command]) == code
        assert read_metrics(folder).status == status
        assert "resume=" in (err := capfd.readouterr().err)
        assert "Traceback" not in err
        command = [f"resume={folder}"]
    assert run(["train", *command]) == 0
    assert_close(weights(folder), weights(whole.folder), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("trainer.num_nodes=2", "torchrun"), (f"trainer.devices={os.cpu_count() + 1}", "more than")],
)
def test_missing_hardware_is_refused(train, setting, cause):
    assert cause in train(setting, code=2).err


def test_two_launched_nodes_write_one_folder(train, script, tmp_path):
    """A launcher's store listens on every interface, so here loopback is the only one."""
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-ec"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "ip link set lo up"]).returncode:
        pytest.skip("needs a network namespace")
    nodes = 'ip link set lo up; RANK=1 "$@" & RANK=0 "$@"; wait $!'
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    subprocess.run(
        [*isolated, nodes, "sh", *script, *SHORT, "trainer.num_nodes=2"],
        env=os.environ | place | {"GLOO_SOCKET_IFNAME": "lo"},
        cwd=tmp_path,
        check=True,
        timeout=120,
    )
    (folder,) = tmp_path.glob("outputs/*/*")
    assert_same_run(folder, train(*SHORT, ONE).folder)
