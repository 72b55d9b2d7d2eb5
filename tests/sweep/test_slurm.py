import os
import pickle
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from nnfit.pipeline.plan import Planner
from nnfit.sweep import queues
from nnfit.sweep.cluster import dealt

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds workers through /proc")

GRID = ["-m", "optimizer.lr=0.01,0.03", "seed=0,1", "validation=holdout", "trainer.record=false"]


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr("nnfit.sweep.folder.LEADERS", 0)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Stand-ins for Slurm's commands. Unless given another sbatch, every job is lost at once."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(queues.Slurm, "poll_seconds", 0)

    def install(**scripts):
        sbatch = f'cat "$1" >> {tmp_path}/scripts; echo Submitted batch job $$'
        silent = dict.fromkeys(["squeue", "srun", "scancel"], "")
        for name, script in (silent | {"sbatch": sbatch} | scripts).items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

    return install


def test_a_killed_worker_is_retried_and_the_leaderboard_is_the_local_one(train, monkeypatch):
    grid = [*GRID, "trainer.max_epochs=3000", "trainer.checkpoint_seconds=0.001"]
    submit, submitted = queues.Processes.submit, []

    def kill_the_second_at_its_first_checkpoint(queue, work, logs):
        submitted.append(job := submit(queue, work, logs))
        if len(submitted) == 2:
            checkpoint = work.args[0][0].checkpoint
            while not checkpoint.exists():
                assert not job.done(), job.stdout()
                time.sleep(0.002)
            [worker] = Path(f"/proc/{job.job_id}/task/{job.job_id}/children").read_text().split()
            os.kill(int(worker), signal.SIGKILL)
        return job

    monkeypatch.setattr(queues.Processes, "submit", kill_the_second_at_its_first_checkpoint)
    spread = train(*grid, "hydra/launcher=submitit_local")
    local = train(*grid)
    assert len(submitted) == 3
    assert f"Worker {submitted[1].job_id} was lost" in spread.err
    boards = [pd.read_csv(each.folder / "leaderboard.csv") for each in (spread, local)]
    assert list(boards[0].status) == ["ok"] * 4
    pd.testing.assert_frame_equal(*boards, check_exact=True)


def test_a_worker_that_is_always_lost_fails_its_jobs_after_the_retries(train, slurm, tmp_path):
    slurm()
    options = [f"hydra.launcher.{o}" for o in ("workers=1", "retries=2", "partition=a", "mem_gb=3")]
    lost = train(*GRID, "hydra/launcher=slurm", *options, code=1)
    scripts = (tmp_path / "scripts").read_text()
    for flag in ("--partition=a", "--mem=3G", "--no-requeue"):
        assert scripts.count(f"#SBATCH {flag}\n") == 3
    assert list(pd.read_csv(lost.folder / "leaderboard.csv").status) == ["failed"] * 4
    assert "was lost" in lost.job(0)["error"]


def test_an_interrupted_sweep_cancels_its_workers(train, slurm, tmp_path, monkeypatch):
    def interrupt(_tasks):
        raise KeyboardInterrupt

    monkeypatch.setattr("nnfit.sweep.cluster._share_done", interrupt)
    queue = tmp_path / "queue"
    queue.mkdir()
    slurm(
        sbatch=f"touch {queue}/$$; echo Submitted batch job $$",
        squeue=f"ls {queue}",
        scancel=f"rm {queue}/$1",
    )
    cut = train(*GRID, "hydra/launcher=slurm", "hydra.launcher.workers=2", code=130)
    assert "resume=" in cut.err
    assert len(list(cut.folder.glob("workers/*_submitted.pkl"))) == 2
    assert not list(queue.iterdir())


def test_workers_are_sent_no_rows_and_refuse_other_ones(train, slurm, tmp_path):
    slurm()
    table = tmp_path / "rows.csv"
    pd.DataFrame({"x": range(20_000), "y": [n % 97 / 7 for n in range(20_000)]}).to_csv(
        table, index=False
    )
    data = "data=table", f"data.path={table}", "data.target=y", "model=linear", "seed=0,1"
    options = "hydra/launcher=slurm", "hydra.launcher.workers=1", "hydra.launcher.retries=0"
    lost = train("-m", *data, *options, code=1)
    [sent] = lost.folder.glob("workers/*_submitted.pkl")
    assert sent.stat().st_size < 20_000

    table.write_text(table.read_text() + "5,5\n")
    [ticket] = pickle.loads(sent.read_bytes()).function.args[0]
    ticket.execute(Planner())
    assert "other data" in lost.job(0)["error"]


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("hydra.launcher.workers=0", "hydra.launcher.workers=0 is not allowed"),
        ("hydra.launcher.partition='a\nb'", "hydra.launcher.partition"),
        ("hydra.launcher.partition=none", "invalid partition"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(train, slurm, argument, cause):
    slurm(sbatch="echo sbatch: error: invalid partition >&2; exit 1")
    refused = train(*GRID, "hydra/launcher=slurm", argument, code=2)
    assert cause in refused.err
    assert not refused.folder.exists()


def test_gpus_are_looked_for_on_the_worker_and_not_where_the_sweep_starts(
    train, slurm, tmp_path, monkeypatch
):
    slurm()
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    options = [f"hydra.launcher.{o}" for o in ("workers=1", "retries=0", "gpus_per_node=2")]
    asked = "-m", "data=images", "accelerator=gpu", "trainer.devices=1,2"
    lost = train(*asked, "hydra/launcher=slurm", *options, code=1)
    assert "#SBATCH --gpus-per-node=2\n" in (tmp_path / "scripts").read_text()
    [sent] = lost.folder.glob("workers/*_submitted.pkl")
    for ticket in pickle.loads(sent.read_bytes()).function.args[0]:
        ticket.execute(Planner())
    assert all("no GPU on the worker" in lost.job(number)["error"] for number in (0, 1))
    assert "not available" in train(*asked, "hydra/launcher=submitit_local", code=2).err


def test_what_is_missing_is_named(train, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs sbatch" in train(*GRID, "hydra/launcher=slurm", code=2).err
    monkeypatch.setitem(sys.modules, "submitit", None)
    assert ".[slurm]" in train(*GRID, "hydra/launcher=slurm", code=2).err


def test_leftover_stacks_go_to_the_workers_with_room():
    tasks = [SimpleNamespace(seconds=seconds) for seconds in (3, 3, 2, 2, 1, 1)]
    assert [sum(task.seconds for task in hand) for hand in dealt(tasks, 4)] == [3, 3, 3, 3]
    assert dealt(tasks[:2], 4) == [tasks[:1], tasks[1:2]]


def test_an_enclosing_allocation_does_not_reach_sbatch(train, slurm, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "64")
    slurm(sbatch='echo "tasks: ${SLURM_NTASKS:-unset}" >&2; exit 1')
    assert "tasks: unset" in train(*GRID, "hydra/launcher=slurm", code=2).err
