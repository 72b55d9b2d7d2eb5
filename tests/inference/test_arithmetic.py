"""Whatever a network computes, the three spellings of its arithmetic compute the same."""

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from nnfit import UserError
from nnfit.choices import NETWORKS
from nnfit.data.tables.columns import Column
from nnfit.inference.export.arithmetic import FUNCTIONS, Apply
from nnfit.inference.export.c_header import c_header
from nnfit.inference.export.numpy_file import numpy_file
from nnfit.inference.export.portable import Portable
from nnfit.inference.export.workbook import workbook
from nnfit.networks.build import build_network
from nnfit.networks.layers import ACTIVATIONS
from nnfit.recipe import Architecture
from nnfit.spec import Spec, Tabular, Target

WIDTH = 6
RANDOM = torch.Generator().manual_seed(0)
ROWS = torch.randn(12, WIDTH, dtype=torch.float64, generator=RANDOM) * 2
ROWS[0], ROWS[1], ROWS[2, :3] = 0, ROWS[1] * 500, 1  # ties, and values at which exp overflows
TABLE = torch.randn(WIDTH, 4, dtype=torch.float64, generator=RANDOM)
EDGES = TABLE.sort().values


def trained(layer):
    for values in (*layer.double().parameters(), *layer.buffers()):
        if values.is_floating_point():
            values.data.add_(torch.rand(values.shape, generator=RANDOM))
    return layer.eval().requires_grad_(False)


def assigned(x):
    y = torch.zeros_like(x)
    y[:, 1:3] = x[:, :2]
    y[:, [0, 5]] += x[:, 4:]
    return y


def cube(x):
    return x.view(-1, 2, 3)


def attention(x):
    return F.scaled_dot_product_attention(cube(x), cube(x).flip(1), cube(x))


def codes(x):
    return x.clamp(-3, 3).long()


def bins(x):
    shared = torch.bucketize(x, EDGES[0], right=True)
    return (torch.searchsorted(EDGES, x.T.contiguous()).T + shared).double()


LAYERS = {
    **{name: activation() for name, activation in ACTIVATIONS.items()},
    **{kind.__name__: kind() for kind in (nn.Mish, nn.ELU, nn.SELU, nn.Hardswish, nn.Softsign)},
    **{kind.__name__: kind() for kind in (nn.LogSigmoid, nn.Tanhshrink, nn.Softshrink, nn.GLU)},
    "gelu by tanh": nn.GELU("tanh"),
    "prelu": trained(nn.PReLU(WIDTH)),
    "linear": trained(nn.Linear(WIDTH, 5)),
    "shared linear": nn.Sequential(nn.Unflatten(1, (2, 3)), trained(nn.Linear(3, 2))),
    "batch norm": trained(nn.BatchNorm1d(WIDTH)),
    "layer norm": trained(nn.LayerNorm(WIDTH)),
    "group norm": trained(nn.GroupNorm(2, WIDTH)),
    "rms norm": trained(nn.RMSNorm(WIDTH)),
    "convolution": nn.Sequential(
        nn.Unflatten(1, (2, 3)), trained(nn.Conv1d(2, 4, 2, 2, 2, dilation=2, groups=2))
    ),
    "dropout": nn.Dropout().eval(),
    "members": lambda x: (x.expand(2, -1, -1) @ TABLE.view(2, WIDTH, 2)).mean(0),
    "by column": lambda x: torch.einsum("bgk,gku->bgu", cube(x), TABLE.view(2, 3, 4)),
    "attention": attention,
    "softmax": lambda x: torch.cat([x.softmax(1), cube(x).log_softmax(1).flatten(1)], 1),
    "statistics": lambda x: torch.stack([x.std(1), x.amin(1), x.max(1)[0], x.norm(dim=1)], 1),
    "choices": lambda x: torch.stack([x.argmax(1), x.argmin(1), (x > 0).all(1)], 1).double(),
    "logic": lambda x: ((x > 0) ^ (x.flip(1) <= 1) | ~(x != 1) & x.bool()).double(),
    "embedding": lambda x: F.embedding(codes(x) + 3, TABLE.view(8, 3)),
    "from the end": lambda x: TABLE[codes(x), codes(x).flip(1)],
    "gather": lambda x: x.gather(1, codes(x).abs()[:, :2]),
    "bins": bins,
    "waves": lambda x: x.sin() + x.cos() + x.atan() + x.asinh() + x.cumsum(1),
    "powers": lambda x: (x.abs() + 1) ** 1.5 + x**3 + x.sign() * x.abs().log1p() + x % 1.5,
    "gaps": lambda x: x.where(x > 0, math.nan).clamp(max=2).nan_to_num(7),
    "assignment": assigned,
    "padding": lambda x: F.pad(x, (1, 2), value=0.5).roll(2, 1).chunk(2, 1)[0],
}


def portable(function):
    """A model of WIDTH numbers, whose every prediction is an element of `function`'s result."""

    def details(x):
        y = function(x).flatten(1)
        fields = dict.fromkeys(("prediction", "lower", "upper"), y)
        return fields | {"choice": torch.zeros_like(y), "out_of_range": x[:, 0] > 0}

    names = [f"y{n}" for n in range(function(ROWS)[0].numel())]
    return Portable(
        SimpleNamespace(
            details=details,
            level=0.9,
            extent=None,
            output_names=names,
            signature=SimpleNamespace(columns=[Column(f"x{n}", "number") for n in range(WIDTH)]),
            model=SimpleNamespace(spec=Spec(Tabular(WIDTH), tuple(map(Target, names)))),
        )
    )


def by_numpy(model):
    exec(numpy_file(model), module := {})
    return module["predict"](ROWS.numpy()).reshape(len(ROWS), -1)


def every_layer(x):
    return torch.cat([layer(x).flatten(1) for layer in LAYERS.values()], dim=1)


@pytest.fixture(scope="module")
def model():
    return portable(every_layer)


def assert_each_layer_agrees(found):
    for name, layer in LAYERS.items():
        expected = layer(ROWS).flatten(1).numpy()
        own, found = np.split(found, [expected.shape[1]], axis=1)
        np.testing.assert_allclose(own, expected, rtol=1e-9, atol=1e-11, err_msg=name)


def test_the_layers_here_use_every_function(model):
    used, vectors = set(), list(model.arithmetic.steps)
    for vector in vectors:
        used |= {vector.function} if isinstance(vector, Apply) else set()
        vectors += set(vector.sources) - set(model.arithmetic.steps)
    assert used == set(FUNCTIONS)


def test_numpy_computes_every_layer(model):
    assert_each_layer_agrees(by_numpy(model))


def test_c_computes_every_layer(model, runners, tmp_path):
    runners.needs("cc")
    (header := tmp_path / "model.h").write_text(c_header(model))
    found = runners.run_header(header, ROWS, "-pedantic", "-Wconversion", "-Wshadow")
    assert_each_layer_agrees(found["prediction"])


def test_a_float_header_uses_no_double(model, runners, tmp_path):
    runners.needs("cc")
    (header := tmp_path / "model.h").write_text(c_header(model, real="float"))
    found = runners.run_header(header, ROWS[2:], "-Wdouble-promotion", "-Wconversion", real="float")
    np.testing.assert_allclose(found["prediction"], every_layer(ROWS[2:]), rtol=1e-3, atol=1e-4)


def test_a_workbook_computes_every_layer(model, runners, tmp_path):
    runners.needs("soffice")
    (path := tmp_path / "model.xlsx").write_bytes(workbook(model, len(ROWS)))
    sheet = runners.run_workbook(path, pd.DataFrame(ROWS.numpy()))
    assert_each_layer_agrees(sheet.filter(like="prediction").to_numpy(float))


@pytest.mark.parametrize("name", NETWORKS[Tabular])
def test_every_built_in_network_of_a_table_is_described(name):
    def build(inputs):
        spec = Spec(inputs, (Target("y"),))
        return trained(build_network(Architecture(name, 3, embedding=2), spec))

    try:
        network, sizes = build(Tabular(3, (4, 300))), (3, 2)
    except UserError:  # a curve of one number
        network, sizes = build(Tabular(1)), (1, 0)

    def function(x):
        return network(torch.cat([x[:, : sizes[0]].tanh(), codes(x[:, : sizes[1]]).abs()], dim=1))

    np.testing.assert_allclose(by_numpy(portable(function)), function(ROWS), rtol=1e-9, atol=1e-11)


MOVES = [
    lambda x: x.flip(1),
    lambda x: x[:, ::2].repeat(1, 2),
    lambda x: cube(x).mT.flatten(1),
    lambda x: torch.cat([x[:, 4:].tanh(), x[:, :4]], 1),
    lambda x: torch.stack([x[:, :3], x[:, 3:] * 2], 2).flatten(1),
    lambda x: x[:, [5, 0, 0, 3, 1, 1]],
    lambda x: x - x[:, 2:3],
    lambda x: x + x.sin(),
    lambda x: (cube(x) * cube(x).mean(1, keepdim=True).cos()).flatten(1),
    lambda x: F.pad(x @ TABLE, (1, 1)),
]


@settings(max_examples=20)
@given(st.lists(st.sampled_from(MOVES), min_size=2, max_size=6))
def test_any_chain_of_steps_keeps_each_element_in_its_place(moves):
    def chain(x):
        for move in moves:
            x = move(x)
        return x

    np.testing.assert_allclose(by_numpy(portable(chain)), chain(ROWS), rtol=1e-7, atol=1e-9)


def test_an_operator_with_no_spelling_is_named():
    with pytest.raises(UserError, match=r"operator sort\. Use format=onnx"):
        by_numpy(portable(lambda x: x.sort(dim=1).values))


def test_a_large_model_is_refused_as_a_workbook():
    with pytest.raises(UserError, match="too large for a workbook"):
        workbook(portable(lambda x: x.repeat(1, 3000).tanh().mean(1, keepdim=True)))
