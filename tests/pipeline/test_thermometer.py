import os
import subprocess
from itertools import product

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import nnfit
from nnfit.cli import run
from nnfit.config.composing import CONF
from nnfit.networks.layers import ACTIVATIONS


def test_the_default_run_fits_the_points_and_says_that_the_line_generalises_better(train):
    trained = train("optimizer=adam")
    metrics = trained.metrics
    assert (metrics["status"], metrics["engine"], metrics["parameters"]) == ("ok", "stacked", 40)
    assert 1.1 < metrics["train"]["mse"] < 1.3
    assert metrics["baseline"]["train"]["mse"] == pytest.approx(2.9276, abs=1e-4)
    assert metrics["baseline"]["val"]["mse"] == pytest.approx(4.519, abs=1e-3)
    assert metrics["val"]["mse"] > metrics["baseline"]["val"]["mse"]
    assert "straight line generalises better" in trained.out
    assert "Engine: stacked, because" in (trained.folder / "train.log").read_text()


def test_gradient_descent_finds_the_line(train):
    trained = train("model=linear", "optimizer=sgd")
    assert trained.metrics["train"]["mse"] <= 2.94
    layer = nnfit.load(trained.folder).model.networks[0].output_linear
    assert layer.weight.item() == pytest.approx(5.37, abs=0.01)
    assert layer.bias.item() == pytest.approx(-17.3, abs=0.05)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw", "rmsprop", "lbfgs", "lm"])
def test_every_model_and_activation_converges_on_its_defaults(train, optimizer):
    grid = "model=linear,mlp,residual", f"activation={','.join(ACTIVATIONS)}"
    swept = train("-m", *grid, f"optimizer={optimizer}", "validation=none", "trainer.record=false")
    board = pd.read_csv(swept.folder / "leaderboard.csv")
    assert len(board) == 27
    may_saturate = (board.activation == "hardtanh") & (optimizer == "sgd")
    assert board[(board.train_mse >= 4) & ~may_saturate].to_dict("records") == []


@pytest.mark.parametrize("engine", ["stacked", "standard"])
def test_tensorboard_gets_curves_statistics_histograms_a_picture_a_graph_and_hparams(train, engine):
    trained = train(f"engine={engine}", "trainer.max_epochs=40", "validation=kfold")
    events = EventAccumulator(str(trained.folder)).Reload()
    tags, layers = events.Tags(), ["hidden_linear", "output_linear"]
    assert set(tags["scalars"]) >= {
        *("loss/train", "loss/val"),
        *(f"activations/hidden_activation/{s}" for s in ("mean", "std", "saturated", "dead")),
        *(f"gradients/{layer}/norm" for layer in layers),
        *(f"updates/{layer}/ratio" for layer in layers),
    }
    assert set(tags["histograms"]) == {
        "activations/hidden_activation",
        *(f"weights/{layer}.{kind}" for layer, kind in product(layers, ("weight", "bias"))),
    }
    assert tags["images"] == ["fit"]
    assert any("hidden_linear" in node.name for node in events.Graph().node)
    for rows in ("train", "val"):
        last = events.Scalars(f"loss/{rows}")[-1]
        assert (last.step, last.value) == (40, pytest.approx(trained.metrics[rows]["mse"], 1e-4))
    content = events.PluginTagToContent("hparams")
    row = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG])
    assert row.hparams["optimizer.lr"].number_value == 0.01
    assert events.Scalars("final/val_rmse")[0].value == pytest.approx(
        trained.metrics["val"]["rmse"]
    )


@pytest.mark.parametrize("engine", ["stacked", "standard"])
def test_a_diverging_run_stops_at_once_and_fails(train, engine):
    wild = (
        "optimizer=sgd",
        "optimizer.lr=10",
        "trainer.max_epochs=100000000",
        "trainer.compile=false",
    )
    trained = train(f"engine={engine}", *wild, code=1)
    assert trained.metrics["status"] == "diverged"
    assert not (trained.folder / "model.pt").exists()
    assert trained.err == ""


@pytest.mark.parametrize(
    "group", ["schedule", "activation", "accelerator", "validation", "optimizer", "loss"]
)
def test_every_option_of_a_group_trains_or_is_refused_with_its_key(train, capfd, group):
    refused = {"loss=bce", "loss=cross_entropy", "loss=focal", "accelerator=gpu", "accelerator=mps"}
    for option in sorted(f"{group}={path.stem}" for path in (CONF / group).glob("*.yaml")):
        code = run(["train", option, "trainer.max_epochs=3"])
        assert code == 0 or (option in refused and option in capfd.readouterr().err)


@pytest.mark.parametrize(
    ("name", "mse"), [("linear_sgd", 2.94), ("mlp_adam", 1.3), ("mlp_sgd", 4), ("residual_relu", 4)]
)
def test_experiments_reach_their_losses(train, name, mse):
    assert train(f"experiment={name}", "validation=none").metrics["train"]["mse"] < mse


def test_early_stopping_keeps_a_better_network_than_the_last(train):
    stopped, full = train("trainer.patience=500"), train()
    assert "Early stopping kept" in stopped.out
    assert stopped.metrics["val"]["mse"] < full.metrics["val"]["mse"]
    assert stopped.metrics["train"]["mse"] > full.metrics["train"]["mse"]


def test_inspect_lists_layers_shapes_and_parameters(capsys):
    assert run(["inspect", "model=mlp", "model.width=[4,3]", "model.norm=layer"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["hidden2_linear", "Linear", "(B,", "3)", "15", "15"] in rows
    assert rows[-1] == ["41", "parameters,", "41", "trainable"]


def test_the_script_prints_no_adverts_or_warnings(script, tmp_path):
    command = [*script, "trainer.max_epochs=10"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("celsius")
    assert len(list(tmp_path.glob("outputs/*/*/report.html"))) == 1
