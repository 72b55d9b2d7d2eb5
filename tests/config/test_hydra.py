"""Hydra's own features, as its manual describes them."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.backend_context import Context

from nnfit.cli import run

QUICK = "trainer.max_epochs=2", "validation=none", "trainer.record=false"
MINE = """
import os, lightning as L
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback

class Journal(Callback):
    lines = []

    def on_job_start(self, config, **_):
        self.lines.append(f"start {config.seed}")

    def on_job_end(self, config, job_return, **_):
        assert os.path.isfile(config.hydra.runtime.output_dir + "/metrics.json")
        self.lines.append(f"{job_return.status.name} {job_return.cfg.seed}")

    def on_multirun_end(self, config, **_):
        self.lines.append("end")

class Where(L.Callback):
    def on_train_start(self, *_):
        with open("where.txt", "w") as file:
            file.write(os.environ["PLACE"] + HydraConfig.get().runtime.cwd)
"""


@pytest.fixture(autouse=True)
def _module(write, monkeypatch, tmp_path):
    write("mine.py", MINE)
    monkeypatch.syspath_prepend(tmp_path)  # Hydra itself imports its callbacks


def test_interpolations_follow_each_job_of_a_sweep(train):
    follow = "model.depth=${model.width}", "seed=${hydra:job.num}"
    swept = train("-m", "model.width=1,2", *follow, *QUICK)
    configs = [
        yaml.safe_load((swept.folder / job / ".hydra/config.yaml").read_text()) for job in "01"
    ]
    assert [(each["model"]["depth"], each["seed"]) for each in configs] == [(1, 0), (2, 1)]
    assert [swept.job(number)["parameters"] for number in (0, 1)] == [4, 13]


def test_callbacks_hear_of_every_job_and_of_the_end_even_if_one_fails(train):
    journal = "+hydra.callbacks.journal._target_=mine.Journal"
    diverges = "model=linear", "optimizer=sgd", *QUICK, "trainer.max_epochs=20"
    train("-m", journal, *diverges, "optimizer.lr=0.001,1e9", "seed=7", code=1)
    lines = sys.modules["mine"].Journal.lines
    assert lines == ["start 7", "start 7", "COMPLETED 7", "FAILED 7", "end"]
    train(journal, *diverges, "optimizer.lr=1e9", code=1)
    assert lines[5:] == ["start 0", "FAILED 0"]


@pytest.mark.parametrize(("flags", "job"), [((), "."), (("-m",), "0")])
def test_chdir_moves_the_users_code_and_not_their_paths(train, write, tmp_path, flags, job):
    write("rows.csv", "x,y\n" + "".join(f"{x / 7},{x * x / 3}\n" for x in range(20)))
    table = "data=table", "data.path=rows.csv", "data.target=y", "model=linear"
    own = "+callbacks.where._target_=mine.Where", "+hydra.job.env_set.PLACE=from"
    train(*flags, *table, *own, *QUICK, "hydra.job.chdir=true", folder=Path("out"))
    assert Path("out", job, "where.txt").read_text() == f"from{tmp_path}"
    assert Path("out", job, "model.pt").exists()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("nnfit train optimizer=ad", "optimizer=adam optimizer=adamw"),
        ("nnfit train data=images data.si", "data.size="),
        ("nnfit predict ru", ""),
    ],
)
def test_tab_completion_offers_options_and_keys(typed, offered, monkeypatch, capfd):
    monkeypatch.setenv("COMP_LINE", typed)
    assert run(["-sc", "query=bash"]) == 0
    assert capfd.readouterr().out.strip() == offered


def test_tab_completion_is_installed_for_the_command(capfd):
    assert run(["train", "-sc", "install=bash"]) == 0
    script = capfd.readouterr().out + "\ncomplete -p"
    listed = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout
    assert listed.split()[-2:] == ["hydra_bash_completion", "nnfit"]


def test_hparams_shows_a_sweeps_keys_beside_an_earlier_run(train, tmp_path):
    train(*QUICK, folder=tmp_path / "outputs/a")
    train("-m", "optimizer.momentum=0.5,0.8", *QUICK, folder=tmp_path / "outputs/b")
    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory("outputs").Reload()
    board = Context(TBContext(data_provider=data_provider.MultiplexerDataProvider(runs, "outputs")))
    request = RequestContext()
    table = board.experiment_from_metadata(
        request, "", True, board.hparams_metadata(request, ""), None
    )
    (swept,) = [info for info in table.hparam_infos if info.differs]
    assert (swept.name, swept.domain_interval.max_value) == ("optimizer.momentum", 0.8)
    assert "final/train_loss" in [info.name.tag for info in table.metric_infos]
