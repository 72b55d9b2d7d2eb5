"""The public classes in a stock Trainer, and beside `nnfit train`."""

import re
from functools import partial
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import nnfit
from nnfit.inference.model import Model
from nnfit.networks import MLP, Linear, Residual

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
PAGE = (Path(__file__).parents[1] / "docs" / "lightning.md").read_text()


@pytest.fixture(autouse=True)
def cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"volts": random.uniform(0, 5, 60), "site": random.choice(["n", "s"], 60)})
    frame["load"] = 100 + 8 * frame.volts + 3 * (frame.site == "s") + random.normal(0, 0.3, 60)
    frame["grade"] = np.where(frame.volts > 2.5, "high", "low")
    frame["count"] = random.integers(1, 4, 60)
    frame.to_csv("cells.csv", index=False)
    return frame


def trainer(**options):
    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    return L.Trainer(**{"accelerator": "cpu", **dict.fromkeys(quiet, False), **options})


def test_the_manuals_examples_run():
    scope = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(code.replace("max_epochs=500", "max_epochs=20"), scope)
    assert scope["loads"].mean().item() == pytest.approx(121, abs=6)


def test_the_module_fits_validates_tests_predicts_and_logs():
    L.seed_everything(0)
    data, stats = nnfit.ThermometerDataModule(), nnfit.ActivationStats()
    module = nnfit.FitModule(MLP(1, 1, width=13, activation="tanh"), "mse", "adam", lr=0.1)
    fitter = trainer(max_epochs=150, callbacks=[stats], logger=CSVLogger("."))
    fitter.fit(module, datamodule=data)
    assert fitter.validate(module, data)[0]["val_loss"] < 3
    [(x, y)], [outputs] = data.test_dataloader(), fitter.predict(module, data)
    assert_close(outputs, module(x))
    assert fitter.test(module, data)[0]["test_loss"] == pytest.approx(F.mse_loss(outputs, y).item())
    assert set(x.flatten().tolist()).isdisjoint(
        next(iter(data.train_dataloader()))[0].flatten().tolist()
    )
    logged = pd.read_csv(f"{fitter.logger.log_dir}/metrics.csv")
    assert logged.train_loss.count() == 150
    assert logged["activations/hidden_activation/saturated"].count() > 10
    assert stats.history.curves["gradients/output_linear/norm"][0] > 0


@pytest.mark.parametrize(
    ("overrides", "network", "options", "batch_size"),
    [
        ("", partial(MLP, 1, 1, width=13, activation="tanh"), {"lr": 0.01}, None),
        ("model=linear optimizer=sgd loss=huber", partial(Linear, 1, 1), None, None),
        (
            "model=residual model.dropout=0.2 model.init=xavier schedule=cosine data.batch_size=4",
            partial(Residual, 1, 1, dropout=0.2, init="xavier"),
            {"schedule": "cosine"},
            4,
        ),
    ],
)
def test_the_same_seed_gives_the_weights_of_nnfit_train(
    train, overrides, network, options, batch_size
):
    common = "engine=standard seed=3 trainer.max_epochs=9 optimizer.lr=0.01 validation=holdout"
    folder = train(*common.split(), *overrides.split()).folder
    L.seed_everything(3)
    options = options or {"optimizer": "sgd", "loss": "huber"}
    module = nnfit.FitModule(network(), **{"lr": 0.01} | options)
    fitter = trainer(max_epochs=9, callbacks=[nnfit.ActivationStats()])
    fitter.fit(module, nnfit.ThermometerDataModule(batch_size))
    assert_close(module.network.state_dict(), Model.load(folder).parts[0].weights, rtol=0, atol=0)


@pytest.mark.parametrize(("target", "loss"), [("load", "mse"), ("grade", "cross_entropy")])
def test_a_weighted_table_gives_the_weights_of_nnfit_train(train, target, loss):
    settings = (
        f"data=table data.path=cells.csv data.target={target} data.inputs=[volts,site] "
        "+data.weight=count data.batch_size=16 validation=holdout validation.refit=false "
        "model=mlp model.width=5 model.depth=1 activation=relu model.init=default model.dropout=0 "
        "optimizer=adam optimizer.lr=0.01 optimizer.weight_decay=0 schedule=constant "
        "engine=standard trainer.max_epochs=4"
    )
    folder = train(*settings.replace("+", "++").split()).folder
    L.seed_everything(0)
    data = nnfit.TableDataModule("cells.csv", target, 16, inputs=["volts", "site"], weight="count")
    network = MLP(data.in_features, data.out_features, 5, activation="relu")
    trainer(max_epochs=4).fit(nnfit.FitModule(network, loss, lr=0.01), data)
    assert_close(network.state_dict(), Model.load(folder).parts[0].weights, rtol=0, atol=0)


@pytest.mark.parametrize("loss", ["mse", F.mse_loss, nn.MSELoss(reduction="none")])
def test_whole_weights_equal_repeated_rows_and_a_flat_target_does_not_broadcast(loss):
    x, y, w = torch.randn(5, 2), torch.randn(5), torch.tensor([1, 3, 2, 1, 4])
    module = nnfit.FitModule(Linear(2, 1), loss)
    repeated = x.repeat_interleave(w, dim=0), y.repeat_interleave(w)
    expected = F.mse_loss(module(repeated[0])[:, 0], repeated[1])
    assert_close(module.batch_loss(x, y, w.float()), expected)
    assert_close(module.batch_loss(*repeated), expected)


def test_named_losses_for_classes_are_torchs():
    x, y = torch.randn(6, 2), torch.tensor([0, 1, 1, 0, 1, 0])
    three, one = (
        nnfit.FitModule(Linear(2, 3), "cross_entropy"),
        nnfit.FitModule(Linear(2, 1), "bce"),
    )
    assert_close(three.batch_loss(x, y), F.cross_entropy(three(x), y))
    assert_close(one.batch_loss(x, y), F.binary_cross_entropy_with_logits(one(x)[:, 0], y.float()))


def test_a_named_loss_refuses_labels_that_are_not_class_numbers():
    with pytest.raises(nnfit.UserError, match="shape"):
        nnfit.FitModule(Linear(2, 2), "bce").batch_loss(torch.eye(2), torch.eye(2))


def saved(module):
    fitter = trainer(max_epochs=2)
    fitter.fit(module, nnfit.ThermometerDataModule())
    fitter.save_checkpoint("last.ckpt")
    torch.load("last.ckpt", weights_only=True)
    return partial(nnfit.FitModule.load_from_checkpoint, "last.ckpt", weights_only=True)


@pytest.mark.parametrize("network", [Linear(1, 1), MLP(1, 1, [4, 3], norm="batch"), Residual(1, 1)])
def test_a_checkpoint_rebuilds_a_built_in_network(network):
    loaded = saved(nnfit.FitModule(network, "mae", "adamw", 0.02, "one_cycle"))()
    assert_close(loaded.network.state_dict(), network.state_dict())
    assert (type(loaded.network), loaded.loss, loaded.hparams.lr) == (type(network), "mae", 0.02)


def test_a_checkpoint_asks_for_the_code_that_it_lacks():
    own = partial(MLP, 1, 1, activation=nn.Mish)
    module = nnfit.FitModule(own(), nn.L1Loss(), partial(torch.optim.NAdam, lr=0.1))
    load, x = saved(module), torch.ones(2, 1)
    with pytest.raises(nnfit.UserError, match="network=MLP"):
        load()
    assert_close(load(network=own())(x), module(x))
    with pytest.raises(nnfit.UserError, match="L1Loss"):
        load(network=own()).batch_loss(x, x)


def test_the_tuner_finds_a_rate_and_the_module_trains_at_it():
    module, fitter = nnfit.FitModule(MLP(1, 1), lr=1e-9), trainer(max_epochs=40)
    data = nnfit.ThermometerDataModule(batch_size=4)
    found = Tuner(fitter).lr_find(module, datamodule=data, num_training=30).suggestion()
    fitter.fit(module, data)
    assert fitter.optimizers[0].param_groups[0]["lr"] == found > 1e-6


def test_gradients_can_be_clipped_under_mixed_precision():
    module = nnfit.FitModule(Linear(1, 1))
    fitter = trainer(max_epochs=1, limit_val_batches=0, precision="bf16-mixed", gradient_clip_val=1)
    fitter.fit(module, nnfit.ThermometerDataModule())
    assert nn.utils.get_total_norm([p.grad for p in module.parameters()]) < 1.001
