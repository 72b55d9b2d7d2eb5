"""docs/extending.md, followed as it is written."""

import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import nnfit
from nnfit.cli import run
from nnfit.config.composing import compose
from nnfit.config.quoting import protected
from nnfit.pipeline.plan import Planner

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
QUICK = "trainer.max_epochs=4", "validation=holdout"

MORE = """
class LogCosh(nn.Module):
    def forward(self, outputs, targets):
        errors = outputs - targets
        return torch.logaddexp(errors, -errors).mean()


class SignSGD(torch.optim.SGD):
    def step(self, closure):
        loss = closure()
        for parameter in self.param_groups[0]["params"]:
            parameter.grad.sign_()
        super().step()
        return loss
"""


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def _files(write):
    write("mine.py", "\n".join([*blocks("python"), MORE]))
    write("configs/model/net.yaml", blocks("yaml")[0])
    for target, path in re.findall(r"`(_target_: \S+)` in\s`(\S+)`", PAGE):
        write(path, target)


def plan(*overrides):
    return Planner().plan(compose(protected(overrides))[0].config)


def test_the_documented_commands_run(capfd):
    for line in "".join(blocks("sh")[:2]).splitlines():
        arguments = shlex.split(line.replace("first.onnx", "first.pt2"))[1:]
        assert run([*arguments, *QUICK] if arguments[0] == "train" else arguments) == 0, line
    assert "97 parameters, 97 trainable" in capfd.readouterr().out
    assert Path("first.pt2").exists()
    (metrics,) = Path("outputs").rglob("metrics.csv")
    assert {"train_loss", "lr-Adam"} <= set(pd.read_csv(metrics))


@pytest.mark.parametrize(
    ("group", "option", "engine"),
    [
        ("activation", "_target_: mine.Snake", "stacked"),
        ("loss", "_target_: mine.LogCosh", "stacked"),
        ("optimizer", "_target_: mine.SignSGD", "standard"),
        ("model", "_target_: mine.Net\nhidden_dim: 3", "standard"),
        ("data", "_target_: mine.Waves", "stacked"),
        ("data", "_target_: mine.Records\npath: rows.json\ntarget: y", "stacked"),
    ],
)
def test_a_class_and_a_file_sweep_predict_and_export(train, write, group, option, engine):
    write(f"configs/{group}/own.yaml", option)
    pd.DataFrame({"x": torch.linspace(0, 3, 30)}).eval("y = x * x").to_json("rows.json")
    grid = "--config-dir=configs", f"{group}=own", "model.width=5", "seed=0,1"
    swept = train("-m", *grid, *QUICK, "trainer.record=false")
    assert [swept.job(number)["engine"] for number in (0, 1)] == [engine] * 2
    assert swept.job(0)["train"] != swept.job(1)["train"]
    del sys.modules["mine"]
    named = [f"{group}._target_={option.split()[1]}"] * (group in ("model", "activation"))
    write("new.csv", "x\n1.5\n2.5\n")
    opened = f"run={swept.folder / '1'}", *named
    assert run(["predict", *opened, "input=new.csv", "output=p.csv"]) == 0
    assert run(["export", *opened, "output=m.pt2"]) == 0
    assert ("mine" in sys.modules) == bool(named)
    exported = torch.export.load("m.pt2").module()(torch.tensor([[1.5], [2.5]]).double())
    assert exported[:, 0].tolist() == pytest.approx(pd.read_csv("p.csv").prediction, rel=1e-4)


def test_the_users_activation_and_loss_train_alike_on_both_engines(train):
    own = "+activation._target_=mine.Snake", "+loss._target_=mine.LogCosh", "trainer.precision=64"
    scores = [train(*own, *QUICK, f"engine={engine}").metrics for engine in ("stacked", "standard")]
    assert scores[0]["train"] == pytest.approx(scores[1]["train"], rel=1e-9)


def test_a_datamodules_split_is_kept_and_is_the_same_every_time():
    first, second = (plan("+data._target_=mine.Waves").problem for _ in range(2))
    assert first.checksum == second.checksum
    rows = first.dataset.rows
    assert (len(rows), first.dataset.held_out.sum()) == (200, 40)
    assert first.split.held_out.tolist() == list(range(160, 200))
    torch.testing.assert_close(rows.inputs.sin().float(), rows.targets.float())


IMAGES = """
import lightning as L, torch
from torch.utils.data import DataLoader, TensorDataset

class Squares(L.LightningDataModule):
    def __init__(self, size):
        super().__init__()
        self.rows = TensorDataset(torch.rand(size, 1, 8, 8), torch.arange(size) % 3)

    def train_dataloader(self):
        return DataLoader(self.rows, 4, shuffle=True, drop_last=True)

    def test_dataloader(self):
        return DataLoader(TensorDataset(torch.rand(3, 1, 8, 8), torch.arange(3)))
"""


def test_a_datamodule_of_labelled_images_trains_and_predicts(train, write):
    write("mine.py", IMAGES)
    own = "+data._target_=mine.Squares", "+data.size=7"  # too small for nnfit's own data.size
    assert len(plan(*own).problem.dataset.rows) == 7
    trained = train(own[0], "+data.size=30", "trainer.max_epochs=1")
    assert "accuracy" in trained.metrics["test"]
    predicted = nnfit.load(trained.folder).predict(pd.DataFrame(torch.rand(2, 64)))
    assert predicted.prediction.astype(int).isin([0, 1, 2]).all()


def test_a_datamodule_that_draws_its_rows_when_made_gives_the_same_ones_again(write):
    write("mine.py", IMAGES)
    own = "+data._target_=mine.Squares", "+data.size=30"
    assert plan(*own).problem.checksum == plan(*own).problem.checksum


ENCODER = """
from nnfit.data.thermometer import ThermometerEncoder, ThermometerSource
from dataclasses import replace

class Doubled(ThermometerEncoder, frozen=True):
    pass

class Own(ThermometerSource):
    encoder = Doubled

    def load(self, options):
        return replace(super().load(options), encoder=Doubled(0.2))
"""


def test_a_source_with_its_own_encoder_opens_only_when_it_is_named(train, write, capfd):
    write("mine.py", ENCODER)
    folder = train("+data._target_=mine.Own", *QUICK).folder
    del sys.modules["mine"]
    write("new.csv", "reading\n40\n")
    predict = ["predict", f"run={folder}", "input=new.csv", "output=p.csv"]
    assert run(predict) == 2
    assert "add data._target_=" in capfd.readouterr().err
    assert "mine" not in sys.modules
    assert run([*predict, "data._target_=mine.Own"]) == 0
