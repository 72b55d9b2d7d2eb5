import json
import os
import sys
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings

from nnfit.cli import run
from nnfit.engines.cuda import count_devices_for_autograd

count_devices_for_autograd()  # or an export's tracing would leave later tests unable to fork
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


class Trained:
    def __init__(self, folder, code, output):
        self.folder, self.code, self.out, self.err = folder, code, output.out, output.err

    @property
    def metrics(self):
        return json.loads((self.folder / "metrics.json").read_text())

    def job(self, number):
        return json.loads((self.folder / str(number) / "metrics.json").read_text())


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def train(tmp_path, capfd, monkeypatch):
    """`nnfit train ARGUMENTS` in this process, into a new folder. It must exit with `code`."""
    monkeypatch.chdir(tmp_path)
    numbers = count()

    def command(*arguments, code=0, folder=None):
        folder = folder or tmp_path / f"run{next(numbers)}"
        key = "hydra.sweep.dir" if "-m" in arguments else "hydra.run.dir"
        arguments = sorted([*map(str, arguments), f"{key}={folder}"], key=lambda a: a != "-m")
        trained = Trained(folder, run(["train", *arguments]), capfd.readouterr())
        assert trained.code == code, trained.err
        return trained

    return command


@pytest.fixture(scope="session")
def script():
    """The start of a command line that trains in a process of its own."""
    return [sys.executable, str(ROOT / "src" / "train.py")]
