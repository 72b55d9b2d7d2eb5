import json
import math
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from nnfit import cli
from nnfit.diagnostics.evidence import Errors, Evidence
from nnfit.diagnostics.findings import diagnose
from nnfit.errors import UserError
from nnfit.objectives.losses import Objective
from nnfit.recipe import Loss
from nnfit.record import History
from nnfit.spec import Spec, Tabular, Target

NETWORK = (
    "model=mlp model.width=32 model.depth=2 activation=relu optimizer=adam optimizer.lr=0.01 "
    "optimizer.weight_decay=0 schedule=cosine trainer.max_epochs=200 data.batch_size=2048 "
    "validation=holdout validation.share=0.3"
)
TARGETS = {
    "curve": (300, lambda x, noise: np.sin(2 * x[0]) + x[1] ** 2 + 0.1 * noise),
    "noise": (150, lambda _, noise: noise),
    "rare": (1000, lambda x, noise: np.where(x[0] + noise > 2.1, "fault", "fine")),
}


@pytest.fixture
def train(tmp_path):
    folders = (tmp_path / str(number) for number in count())

    def run(command, *more):
        folder = next(folders)
        cli.run(["train", *command.split(), *more, f"hydra.run.dir={folder}"])
        return json.loads((folder / "metrics.json").read_text())

    return run


@pytest.fixture
def table(tmp_path):
    def write(name, unit=1.0):
        (rows, target), random = TARGETS[name], np.random.default_rng(1)
        x = random.normal(size=(rows, 3))
        frame = (
            pd.DataFrame(x * unit).add_prefix("x").assign(y=target(x.T, random.normal(size=rows)))
        )
        frame.to_csv(tmp_path / "rows.csv", index=False)
        return f"data=table data.path={tmp_path / 'rows.csv'} data.target=y"

    return write


def kinds(metrics):
    return [finding["kind"] for finding in metrics["findings"]]


def assert_named_and_cured(train, command, kind):
    before = train(command)
    assert kinds(before) == [kind]
    after = train(command, *before["findings"][0]["try"])
    assert after["status"] == "ok"
    assert before["status"] == "diverged" or after["val"]["loss"] < before["val"]["loss"]


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("", "overfitting"),
        ("optimizer.lr=1e-7", "stalled"),
        ("data.input_scale=1 optimizer=sgd optimizer.lr=0.01", "unscaled_inputs"),
        ("activation=relu model.depth=3 optimizer.lr=3", "dead_units"),
        (
            "activation=sigmoid model.depth=10 optimizer=sgd",
            "vanishing_gradients",
        ),
    ],
)
def test_the_thermometers_faults_are_named_and_cured(train, command, kind):
    assert_named_and_cured(train, command, kind)


def test_the_thermometers_line_is_healthy(train):
    assert kinds(train("model=linear")) == []


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("activation=tanh model.depth=3 optimizer.lr=2", "saturation"),
        ("optimizer=sgd optimizer.lr=5 engine=standard", "exploding_gradients"),
        ("optimizer.lr=1e-6 trainer.record=false", "stalled"),
        ("activation=identity", "linear_collapse"),
        ("model=linear", "underfitting"),
        ("optimizer.weight_decay=1", "underfitting"),
    ],
)
def test_a_tables_faults_are_named_and_cured(train, table, fault, kind):
    assert_named_and_cured(train, f"{table('curve')} {NETWORK} {fault}", kind)


def test_tiny_inputs_are_unscaled_too(train, table):
    command = f"{table('curve', unit=1e-5)} {NETWORK} data.standardize=false"
    assert_named_and_cured(train, command, "unscaled_inputs")


def test_on_noise_only_stopping_early_is_advised(train, table):
    command = f"{table('noise')} {NETWORK}"
    assert kinds(train(command, "trainer.patience=5")) == []
    assert kinds(train(command, "optimizer.weight_decay=1")) == []
    assert_named_and_cured(train, command, "overfitting")


def test_a_threshold_finds_the_rare_class_and_keeps_the_log_loss(train, table):
    command = f"{table('rare')} {NETWORK} model.width=8 model.depth=1 trainer.max_epochs=100"
    before = train(command)
    assert kinds(before) == ["class_imbalance"]
    after = train(command, *before["findings"][0]["try"])
    assert after["val"]["balanced_accuracy"] > before["val"]["balanced_accuracy"] + 0.1
    assert after["val"]["log_loss"] == before["val"]["log_loss"]
    assert kinds(after) == []


def test_class_weights_weigh_the_loss_and_its_least_squares_form_alike():
    spec, weights = Spec(Tabular(1), (Target("y", ("a", "b", "c")),)), (0.5, 1.0, 4.0)
    objective = Objective(Loss("cross_entropy", class_weights=weights), spec)
    logits, labels = torch.randn(6, 3, requires_grad=True), torch.arange(6) % 3
    targets = labels[:, None].float()
    expected = F.cross_entropy(logits, labels, torch.tensor(weights), reduction="none")
    assert_close(objective(logits, targets), expected)
    squares = objective.residuals(logits, targets).square().sum() / 2
    assert_close(*(torch.autograd.grad(loss, logits) for loss in (squares, expected.sum())))
    with pytest.raises(UserError, match="class_weights"):
        Objective(Loss("cross_entropy", class_weights=(1.0, 2.0)), spec)


def test_a_recurrent_network_is_no_linear_collapse(train):
    metrics = train("data=text model=gru activation=identity model.width=16 trainer.max_epochs=3")
    assert metrics["status"] == "ok"
    assert "linear_collapse" not in kinds(metrics)


def evidence(train, val, line_val, unit=1.0, **more):
    """A run of four readings, on a target whose average leaves a loss of 1."""
    curves = {"loss/train": [unit * n for n in train], "loss/val": [unit * n for n in val]}
    at = more.get("kept_step", 4) - 1
    figures = {"train": train[at], "val": val[at], "average": 1.0}
    figures |= dict.fromkeys(["line_train", "line_val", "within_reach"], line_val)
    errors = Errors(
        "MSE",
        **{name: unit * value for name, value in figures.items()},
        reached_by="line",
        line_name="line",
        held_out_rows=400,
    )
    return Evidence(History([1, 2, 3, 4], 1, unit, curves), errors=errors, **more)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(
    ("train", "val", "more", "expected"),
    [
        ([0.5, 0.1, 0.01, 0.001], [0.5, 0.3, 0.2, 0.2], {}, []),
        ([0.5, 0.1, 0.01, 0.001], [0.5, 0.2, 0.22, 0.26], {}, []),
        ([0.5, 0.1, 0.01, 0.001], [0.5, 0.2, 0.3, 0.4], {}, ["overfitting"]),
        ([0.5, 0.1, 0.01, 0.001], [0.5, 0.2, 0.3, 0.4], {"kept_step": 2}, []),
        ([0.5, 0.1, 0.01, 0.001], [0.5, 0.2, 0.3, 0.4], {"blended": True}, []),
        ([0.99, 0.98, 0.97, 0.96], [1, 1, 1, 1], {}, ["stalled"]),
        ([0.9, 0.8, 0.8, 0.8], [0.9, 0.8, 0.8, 0.8], {}, ["underfitting"]),
        ([2, 9, 3, 8], [2, 9, 3, 8], {}, ["exploding_gradients"]),
        ([math.nan] * 4, [math.nan] * 4, {"diverged_at": 1}, ["exploding_gradients"]),
    ],
)
def test_curves_read_the_same_in_any_unit(train, val, more, expected, unit):
    assert [fault.kind for fault in diagnose(evidence(train, val, 0.5, unit, **more))] == expected
