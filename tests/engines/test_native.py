"""Compiled code against torch's own operators."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from nnfit.engines.stacked.graphs import Arguments
from nnfit.engines.stacked.native import kernel
from nnfit.engines.stacked.native.expressions import Unsupported

SIZES = st.integers(1, 70)


def natively(function, *inputs, name=None):
    """The results of `function`, compiled, as one step of one member."""
    results = [torch.empty(1, 1, *each.shape, dtype=each.dtype) for each in function(*inputs)]
    arguments = Arguments([], [], [], [each[None, None] for each in inputs], results)
    example = arguments.part(members=0, steps=0)
    kernel.kernel_for(lambda *given: function(*given[: len(inputs)]), example, name)(arguments)
    return [each[0, 0] for each in results]


def test_special_functions_are_right_to_a_few_units_in_the_last_place():
    names = "exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "sin", "cos"
    sizes = torch.logspace(-20, math.log10(80), 20_000)
    x = torch.cat([sizes, -sizes, torch.linspace(-10, 10, 20_000), torch.tensor([math.nan])])
    results = natively(lambda x: [getattr(x, name)() for name in names], x)
    for name, result in zip(names, results, strict=True):
        atol = 2e-7 if name in ("sin", "cos") else 0  # which cross 0 far from the origin
        exact = getattr(x.double(), name)()
        assert_close(result.double(), exact, rtol=5e-7, atol=atol, equal_nan=True, msg=name)


def test_special_functions_reach_their_limits():
    x = torch.tensor([-math.inf, -1e30, -200, 0, 200, 1e30, math.inf])

    def functions(x):
        return [x.exp(), x.log(), x.log1p(), x.tanh(), x.erf(), x.sigmoid(), F.softplus(x)]

    assert_close(natively(functions, x), functions(x), equal_nan=True)


@settings(max_examples=20)
@given(SIZES, SIZES, SIZES, st.sampled_from([*kernel.VECTORS.values(), kernel.NARROWEST]))
def test_products_and_sums_are_right_for_any_shape_and_vector(rows, inner, columns, vectors):
    def function(x, weight, bias):
        y = F.linear(x, weight, bias)
        joined = torch.cat([y.flatten(), (y.T @ x).flatten(), y.sum(dim=0)])
        return [joined, y @ weight + x, y.amax(dim=1), (y * y).mean(), torch.cat([x, y], dim=1)]

    generator = torch.Generator().manual_seed(0)
    shapes = (rows, inner), (columns, inner), (columns,)
    inputs = [torch.randint(-3, 4, shape, generator=generator).float() for shape in shapes]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "_vectors", lambda: vectors)
        assert_close(natively(function, *inputs), function(*inputs))


def test_rows_are_picked_and_added_to_by_index():
    def function(table, index):
        rows, flat = table[index], index.flatten()
        added = table.index_put([index], rows, accumulate=True)
        scattered = table[:, 0].scatter_add(0, flat.abs(), table[:, 1].gather(0, flat.abs()))
        return [rows, table.T[:, flat], added, scattered]

    inputs = torch.arange(27.0).view(9, 3), torch.tensor([[0, 8], [-1, 3], [3, 3]])
    assert_close(natively(function, *inputs), function(*inputs))


def write_through_a_view(x):
    y = x + 1
    y[0].mul_(2)
    return [y]


@pytest.mark.parametrize("function", [lambda x: [x.cumsum(0)], write_through_a_view])
def test_what_has_no_native_code_is_refused(function):
    with pytest.raises(Unsupported):
        natively(function, torch.ones(3, 3))


def test_named_code_is_kept_and_a_damaged_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    x = torch.ones(3)
    assert_close(natively(lambda x: [x * 2], x, name="scaled"), [x * 2])
    assert_close(natively(lambda x: [x * 3], x, name="scaled"), [x * 2])
    (path,) = kernel.cache_folder().iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert_close(natively(lambda x: [x * 3], x, name="scaled"), [x * 3])
