"""A user's own network, named by model.source."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nnfit
from nnfit.cli import run
from nnfit.data import synthetic

NET = """from torch import nn


class Net(nn.Module):
    def __init__(self, in_features, out_features, width):
        super().__init__()
        self.hidden = nn.Linear(in_features, width)
        self.activation = nn.GELU()
        self.head = nn.Linear(width, out_features)

    def forward(self, x):
        return self.head(self.activation(self.hidden(x.flatten(1))))
"""
EXPERIMENT = """# @package _global_
defaults:
  - override /data: images

model:
  source: mynet.Net
  width: 32
"""
TUTORIAL = """
from torch import nn

class Net(nn.Module):
    def __init__(self, in_channels, out_features):
        super().__init__()
        self.conv, self.act = nn.Conv2d(in_channels, 4, 3, 2), nn.ReLU(inplace=True)
        self.norm, self.fc = nn.BatchNorm2d(4, affine=False), nn.LazyLinear(out_features)

    def forward(self, x):
        x = self.norm(self.act(self.conv(x)))
        return self.fc(x.view(x.size(0), -1))
"""


@pytest.fixture
def write(train, monkeypatch):
    """Writes mynet.py in the current folder, and forgets it afterwards."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield Path("mynet.py").write_text
    sys.modules.pop("mynet", None)


def test_an_experiment_file_trains_on_images(write, train):
    write(NET)
    Path("configs/experiment").mkdir(parents=True)
    Path("configs/experiment/mine.yaml").write_text(EXPERIMENT)
    trained = train("--config-dir", "configs", "experiment=mine", "trainer.max_epochs=1")
    assert trained.metrics["parameters"] == (3 * 16 * 16 + 1) * 32 + 33 * 3


def test_opening_a_run_imports_nothing_that_is_not_typed(write, train, capfd):
    write(NET)
    folder = train("model.source=mynet.Net", "trainer.max_epochs=2", "validation=none").folder
    del sys.modules["mynet"]
    Path("rows.csv").write_text("reading\n40\n")
    predict = ["predict", f"run={folder}", "input=rows.csv", "output=out.csv"]
    for command in (
        predict,
        ["export", f"run={folder}", "output=out.pt2"],
        ["inspect", f"run={folder}"],
        ["train", f"model.start_from={folder}"],
    ):
        assert run(command) == 2
        assert "add model.source=mynet.Net" in capfd.readouterr().err
    assert run(["report", f"run={folder}"]) == 0
    assert "mynet" not in sys.modules
    assert run([*predict, "model.source=mynet.Net"]) == 0
    assert pd.read_csv("out.csv").prediction.notna().all()


def test_a_sweep_on_a_table_with_categories_finds_dead_units(write, train):
    write(NET.replace("nn.GELU()", "nn.ReLU()\n        self.hidden.bias.data -= 99"))
    x = np.random.default_rng(0).normal(size=60)
    pd.DataFrame({"x": x, "kind": ["a", "b", "c"] * 20, "y": x**2}).to_csv("t.csv", index=False)
    data = "data=table", "data.path=t.csv", "data.target=y", "validation=holdout"
    swept = train("-m", *data, "model.source=mynet.Net", "model.width=4,8", "trainer.max_epochs=9")
    assert [swept.job(number)["parameters"] for number in (0, 1)] == [25, 49]
    assert "network.activation" in [finding["layer"] for finding in swept.job(1)["findings"]]


def test_a_tutorial_style_image_network_trains_exports_and_fine_tunes(write, train):
    write(TUTORIAL)
    options = "data=images", "model.source=mynet.Net", "trainer.max_epochs=1"
    first = train(*options).folder
    assert run(["export", f"run={first}", "output=net.pt2", "model.source=mynet.Net"]) == 0
    second = train(*options, f"model.start_from={first}", "model.freeze=[conv,norm]").folder
    before, after = (nnfit.load(folder, "mynet.Net").model for folder in (first, second))
    x = torch.randint(256, (1, 3, 16, 16), dtype=torch.uint8)
    torch.testing.assert_close(torch.export.load("net.pt2").module()(x), before(x))
    for name, weight in before.parts[0].weights.items():
        assert torch.equal(weight, after.parts[0].weights[name]) != name.startswith("fc")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(1))))", "(1)))).squeeze()", "returned (2,) for a batch of 2. It must return"),
        ("(1))))", "(1)))), x", "returned a tuple"),
        ("Linear(in_features,", "Linear(7,", "shape (2, 1) (mynet.py, line 12): RuntimeError"),
        ("nn.GELU()", "nn.Gelu()", "could not be built (mynet.py, line 8): AttributeError"),
        ("width):", "width, heads):", "missing a required argument: 'heads'"),
        ("class Net", "class Net Net", "could not be imported: SyntaxError"),
        ("(nn.Module)", "", "not a subclass of torch.nn.Module"),
    ],
)
def test_a_mistake_is_named_before_training(write, train, old, new, message):
    write(NET.replace(old, new))
    assert message in train("model.source=mynet.Net", code=2).err


def test_a_network_that_cannot_be_traced_is_refused_at_export(write, train, capfd):
    write(NET.replace("x.flatten(1)", "x if x.sum() > 0 else -x"))
    folder = train("model.source=mynet.Net", "trainer.max_epochs=1", "validation=none").folder
    assert run(["export", f"run={folder}", "output=net.pt2", "model.source=mynet.Net"]) == 2
    assert "cannot be exported" in capfd.readouterr().err
    assert not Path("net.pt2").exists()


FACTORS = """
from torch import nn

class Net(nn.Module):
    def __init__(self, users, items):
        super().__init__()
        self.user, self.item = nn.Embedding(users, 4), nn.Embedding(items, 4)

    def forward(self, pairs):
        return (self.user(pairs[:, 0]) * self.item(pairs[:, 1])).sum(dim=1, keepdim=True)
"""


def test_top_ranks_items_with_the_users_own_network(train, write):
    write(FACTORS)
    synthetic.write_ratings(Path("stars.csv"), users=12, items=20, rows=120)
    own = "model.source=mynet.Net"
    folder = train("data=ratings", "data.path=stars.csv", own, "trainer.max_epochs=1").folder
    assert run(["predict", f"run={folder}", "input=stars.csv", "output=top.csv", "top=3", own]) == 0
    by_user = pd.read_csv("top.csv").groupby("user").prediction
    assert by_user.size().tolist() == [3] * 12
    assert by_user.is_monotonic_decreasing.all()


def test_advice_to_use_a_built_in_model_takes_effect(train, write):
    write(NET)
    command = "model.source=mynet.Net", "model.width=32", "trainer.max_epochs=100"
    advice = train(*command).metrics["findings"][0]["try"]
    assert "model=linear" in advice
    assert train(*command, *advice).metrics["engine"] == "stacked"  # as no custom network is
