"""Other people's machines, played by replacing the calls that differ there."""

import io
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from nnfit.cli import main, run
from nnfit.engines import standard, workers
from nnfit.engines.cuda import cuda_works
from nnfit.engines.session import Session, threads
from nnfit.runs.claims import LOCK, claimed
from nnfit.runs.files import load_tensors, save_tensors

ROOT = Path(__file__).parents[1]
SHORT = ["trainer.max_epochs=4", "validation=kfold", "validation.folds=2"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")


@pytest.fixture
def unusable_gpu(monkeypatch):
    """NVML sees a GPU, but CUDA cannot start: the driver is old, or this is a fork."""

    def start(*_, **__):
        raise RuntimeError("CUDA cannot be initialised")

    def current_accelerator(check_available=False):
        return None if check_available and not torch.cuda.is_available() else torch.device("cuda")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", start)  # as on a MIG slice
    monkeypatch.setattr(torch.cuda, "_lazy_init", start)
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", start)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", current_accelerator)
    monkeypatch.setattr(torch.accelerator, "current_stream", start)


@pytest.fixture
def two_workers(monkeypatch):
    monkeypatch.setattr(standard, "FORKS_FROM", 0)
    for module in ("engines.standard", "sweep.local"):
        monkeypatch.setattr(f"nnfit.{module}.usable_cores", lambda *_: 2)


@pytest.mark.parametrize(
    "how",
    [
        "engine=stacked",
        "engine=standard",
        pytest.param("-m engine=standard,stacked", marks=on_linux),
    ],
)
def test_a_cpu_run_never_starts_cuda(train, unusable_gpu, how, request):
    if sys.platform == "linux":
        request.getfixturevalue("two_workers")
    assert "Traceback" not in train(*SHORT, "accelerator=cpu", *how.split()).err
    assert torch.cuda.is_available()


def test_a_gpu_that_cannot_start_does_not_count(unusable_gpu):
    assert torch.cuda.is_available() and not cuda_works()


@on_linux
def test_a_process_whose_forks_cannot_differentiate_works_alone(monkeypatch):
    def refuse(*_):
        raise RuntimeError("Unable to handle autograd's threading with fork-based multiprocessing")

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(workers, "QUOTA_FILES", ())
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    assert workers.usable_cores(2) == 2
    monkeypatch.setattr(torch.Tensor, "backward", refuse)
    assert workers.usable_cores(2) == 1


@on_linux
@pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU does forbid it")
def test_a_process_that_has_traced_a_step_can_still_fork_workers():
    code = """
import torch
from nnfit.engines import workers
from nnfit.engines.stacked.graphs import trace
trace(lambda x: torch.func.grad(torch.sum)(2 * x), [torch.ones(2)], {})
assert workers._can_train_in_a_fork()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@on_linux
@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 6),
        ({"cpu.max": "max 100000\n"}, 6),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_workers_asked_for_outrank_the_threads_but_not_a_containers_quota(
    files, cores, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(workers, "CGROUP", tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with threads(1):
        assert (workers.usable_cores(6), workers.usable_cores()) == (cores, 1)


def test_a_checkpoint_from_a_gpu_resumes_on_the_cpu(train, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Session, "tick", lambda session, _, share: share and session.interrupt())
        folder = train(*SHORT, "engine=standard", code=130).folder
    saved = load_tensors(path := folder / "checkpoints" / "0.pt")
    saved["states"][0]["random"] = torch.zeros(16, dtype=torch.uint8)  # CUDA's seed and offset
    save_tensors(path, saved)
    assert run(["train", f"resume={folder}"]) == 0


def test_lbfgs_trains_a_convolutional_network(train):
    tiny = "model=cnn model.width=2 model.depth=1 validation=none trainer.max_epochs=1 data.size=8"
    assert train("data=images", "optimizer=lbfgs", *tiny.split()).metrics["status"] == "ok"


def test_a_lock_that_cannot_be_deleted_while_held_is_still_released(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(32, "The file is being used by another process")

    monkeypatch.setattr(Path, "unlink", refuse)
    with claimed(tmp_path, "folder", resuming=False):
        pass
    with FileLock(tmp_path / LOCK, blocking=False) as lock:
        assert lock.is_locked


@on_linux
def test_a_cp1252_console_gets_the_summary_of_any_column(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text(
        "Ω,y\n" + "".join(f"{n * 1.5},{n % 7 / 3}\n" for n in range(20)), "utf-8"
    )

    def command():
        sys.stdout = io.TextIOWrapper(Path("out.txt").open("wb"), "cp1252")  # noqa: SIM115
        main(["train", "data=table", "data.path=rows.csv", "data.target=y", "model=linear", *SHORT])

    with threads(1):  # OpenMP's threads do not survive a fork
        (process := multiprocessing.get_context("fork").Process(target=command)).start()
    process.join()
    assert process.exitcode == 0
    assert "\\u03a9" in Path("out.txt").read_text("cp1252")


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_refuses_a_wrong_python_and_replaces_its_environment(tmp_path):
    def fake(path, version):
        """A Python of that version, whose venv is a copy of itself and whose pip does nothing."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"""#!/bin/sh
case "$1 $2" in
-c*) exec {sys.executable} -c "import sys; sys.version_info = {version}; $2";;
"-m venv") rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python";;
esac""")
        path.chmod(0o755)
        return path

    def make(python):
        command = ["make", "-f", ROOT / "Makefile", "setup", f"PYTHON={python}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    for version in ((3, 13, 9), (3, 15, 0)):
        refused = make(fake(tmp_path / "wrong", version))
        assert refused.returncode and "needs Python 3.14" in refused.stderr
        assert not (tmp_path / ".venv").exists()
    left = fake(tmp_path / ".venv/bin/python", (3, 11, 7))
    assert make(right := fake(tmp_path / "right", (3, 14, 2))).returncode == 0
    assert left.read_text() == right.read_text()
