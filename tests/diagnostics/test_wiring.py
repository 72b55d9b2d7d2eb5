"""The probe names each of the tutorials' slips, and nothing in a sound network."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from nnfit import config
from nnfit.choices import NETWORKS
from nnfit.data import sources, tables
from nnfit.diagnostics.wiring import probe
from nnfit.evaluation.splits import split
from nnfit.networks.build import build_network
from nnfit.recipe import Architecture
from nnfit.spec import Tabular

CURVES = [name for name, path in NETWORKS[Tabular].items() if ".curves." in path]  # few inputs only


@cache
def fold_of(name):
    if name in ("y", "label"):
        frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=list("abcy"))
        frame["label"] = np.select([frame.y > 0.5, frame.y < -0.5], ["high", "low"], "middle")
        dataset = tables.load(config.Data(name="table", target=name, inputs=tuple("abc")), frame)
    else:
        dataset = sources.load(config.Data(name=name))
    return split(dataset, config.Validation("none")).kept


class Net(nn.Module):
    def __init__(self, forward, outputs):
        super().__init__()
        self.first, self.last = nn.Linear(3, 8), nn.Linear(8, outputs)
        self.spare, self.gain = nn.Linear(3, outputs), nn.Parameter(torch.ones(()))
        self.listed, self.mixer = [nn.Linear(8, 8)], torch.randn(8, 8)
        self.dropout, self.norm, self.gate = nn.Dropout(), nn.BatchNorm1d(8), nn.Sigmoid()
        self.forward = partial(forward, self)

    def hidden(self, x):
        return F.relu(self.first(x))

    def remade(self, x):
        self.last = nn.Linear(8, 1)
        return self.last(x)


def kinds(forward, target="y"):
    fold = fold_of(target)
    found = probe(partial(Net, forward, fold.dataset.spec.out_features), fold)
    return [(slip.kind, slip.is_fatal) for slip in found]


@pytest.mark.parametrize(
    ("kind", "is_fatal", "forward"),
    [
        ("unregistered_layers", True, lambda n, x: n.last(n.listed[0](n.hidden(x)))),
        ("unregistered_layers", True, lambda n, x: n.last(n.hidden(x) @ n.mixer)),
        ("layers_made_in_forward", True, lambda n, x: n.last(nn.Linear(8, 8)(n.hidden(x)))),
        ("layers_made_in_forward", True, lambda n, x: n.remade(n.hidden(x))),
        ("detached_graph", True, lambda n, x: n.last(n.hidden(x)).detach()),
        ("detached_graph", True, lambda n, x: n.last(n.hidden(x)).detach().requires_grad_()),
        ("detached_graph", False, lambda n, x: n.last(n.hidden(x).data)),
        ("bounded_output", False, lambda n, x: n.last(n.hidden(x)).sigmoid()),
        ("bounded_output", False, lambda n, x: F.softplus(n.last(n.hidden(x)))),
        ("bounded_output", False, lambda n, x: n.last(n.hidden(x)).softmax(dim=1)),
        ("linear_collapse", False, lambda n, x: n.last(n.first(x))),
        ("linear_collapse", False, lambda n, x: n.last(n.dropout(n.norm(n.first(x))))),
        ("dropout_left_on", False, lambda n, x: n.last(F.dropout(n.hidden(x)))),
        ("dropout_left_on", False, lambda n, x: n.last(nn.Dropout(0.05)(n.hidden(x)))),
    ],
)
def test_each_slip_is_named_alone(kind, is_fatal, forward):
    assert kinds(forward) == [(kind, is_fatal)]


@pytest.mark.parametrize("squash", [nn.Softmax(dim=1), nn.Sigmoid()])
def test_probabilities_in_place_of_logits_are_named(squash):
    found = kinds(lambda n, x: squash(n.last(n.hidden(x))), "label")
    assert found == [("softmax_before_cross_entropy", False)]


@pytest.mark.parametrize("target", ["y", "label"])
@pytest.mark.parametrize(
    "forward",
    [
        lambda n, x: n.spare(x),
        lambda n, x: n.last(n.dropout(nn.ReLU()(n.norm(n.first(x))))),
        lambda n, x: n.last(F.dropout(n.first(x).sin(), training=n.training)),
        lambda n, x: n.gain * n.last(n.hidden(x)).tanh(),
        lambda n, x: 20 * n.last(n.hidden(x)).tanh(),
        lambda n, x: n.spare(x) + n.gate(n.gain) * n.last(n.hidden(x)).tanh(),
    ],
)
def test_a_sound_network_raises_no_alarm(forward, target):
    assert kinds(forward, target) == []


def test_log_probabilities_are_sound_logits():
    assert kinds(lambda n, x: n.last(n.hidden(x)).log_softmax(dim=1), "label") == []


@pytest.mark.parametrize("data", ["thermometer", "y", "label", "images", "text", "ratings"])
@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "sigmoid", "depth": 3},
        {"activation": "relu", "dropout": 0.3, "norm": "batch"},
    ],
)
def test_no_built_in_network_raises_an_alarm(data, settings):
    fold = fold_of(data)
    for name in NETWORKS[type(fold.dataset.spec.inputs)]:
        if name in CURVES and data in ("y", "label"):
            continue
        design = Architecture(name, width=8, **settings)
        assert probe(partial(build_network, design, fold.dataset.spec), fold) == [], name
