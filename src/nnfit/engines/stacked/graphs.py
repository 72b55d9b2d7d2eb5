"""Tracing a function once, so that replaying it skips `torch.func` and `nn.Module`.

A batched matrix product is the wrong tool at both ends of the range of sizes, and is swapped out
as it is traced.
"""

from collections.abc import Callable, Sequence
from itertools import chain, islice
from types import NotImplementedType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from nnfit.engines.cuda import count_devices_for_autograd

aten = torch.ops.aten

WIDE = 2**21  # multiply-adds of one member's product, from which oneDNN repays its set-up
FULL_ROW = 16  # a product with fewer columns leaves vector registers part empty, and is slow

ALL = slice(None)
_MINUS_ONE = torch.tensor(-1.0)


class Arguments(NamedTuple):
    """A step's tensors, by what they vary with. One member's at one step lack those axes."""

    state: Sequence[Tensor]  # (K, ...), which the step updates in place
    own: Sequence[Tensor]  # (K, ...)
    shared: Sequence[Tensor]
    changing: Sequence[Tensor]  # (steps, K, ...)
    results: Sequence[Tensor] = ()  # (steps, K, ...), which the step fills

    @property
    def flat(self) -> list[Tensor]:
        return list(chain(*self))

    def like(self, flat: Sequence[Tensor]) -> Arguments:
        """Other tensors, grouped as these are."""
        given = iter(flat)
        return Arguments(*(list(islice(given, len(group))) for group in self))

    def part(self, members: int | slice = ALL, steps: int | slice = ALL) -> Arguments:
        state, own = ([each[members] for each in group] for group in (self.state, self.own))
        changing, results = ([each[steps, members] for each in group] for group in self[-2:])
        return Arguments(state, own, self.shared, changing, results)


def trace(function: Callable, example: Sequence[Tensor], swaps: dict[Any, Callable]) -> GraphModule:
    """`function` as a graph of ATen's operators, with those in `swaps` written otherwise."""
    # The backward pass starts from ones_like(loss), which would keep the loss itself alive.
    ones = {
        aten.ones_like.default: lambda x, **_: torch.ones(x.shape, dtype=x.dtype, device=x.device)
    }
    copies = [tensor.clone() for tensor in example]
    count_devices_for_autograd()
    # Without a mode to share, every node makes its own, which is half the cost of tracing.
    with tracing(TracingContext(FakeTensorMode(allow_fallback_kernels=True))):
        graph = make_fx(lambda *tensors: function(*tensors), swaps | ones)(*copies)
    graph.graph.eliminate_dead_code()
    return graph


def trace_stack(function: Callable, example: Sequence[Tensor]) -> GraphModule:
    """A function of all members at once, in the operators that torch runs fastest."""
    graph = trace(function, example, {aten.bmm.default: _product})
    for node in graph.graph.nodes:
        if _does_nothing(node):
            node.replace_all_uses_with(node.all_input_nodes[0])
    graph.graph.eliminate_dead_code()
    for node in _calls(graph, aten.transpose.int):
        _fold_transpose(node)
    graph.graph.eliminate_dead_code()
    for node in _calls(graph, aten.tanh.default):
        if node.meta["val"].is_cpu and node.meta["val"].element_size() >= 4:
            node.target = quick_tanh
    graph.recompile()
    return graph


def quick_tanh(x: Tensor, out: Tensor | None = None) -> Tensor:
    """2 sigmoid(2x) - 1, which is as exact as tanh and several times as fast on a CPU."""
    half = torch.add(x, x, out=out).sigmoid_()
    return torch.add(_MINUS_ONE, half, alpha=2, out=half)


def _calls(graph: GraphModule, target: Callable) -> list[Node]:
    return graph.graph.find_nodes(op="call_function", target=target)


def _does_nothing(node: Node) -> bool:
    if node.target is aten.view.default:
        return node.meta["val"].shape == node.all_input_nodes[0].meta["val"].shape
    scales_bias = node.target is aten.mul.Scalar and node.args[1:] == (1,)  # vmap's addmm
    return scales_bias or node.target is aten.detach.default


def _fold_transpose(node: Node) -> None:
    """(a b)' = b' a'. A weight's gradient is traced as the first, which is then slow to copy."""
    (product,) = node.all_input_nodes
    if product.target not in (aten.bmm.default, torch.ops.nnfit.wide_product.default):
        return
    _, rows, columns = product.meta["val"].shape
    if node.args[1:] != (1, 2) or len(product.users) > 1 or rows < min(columns, FULL_ROW):
        return
    with node.graph.inserting_before(product):
        a, b = (node.graph.call_function(aten.transpose.int, (side, 1, 2)) for side in product.args)
    product.args = b, a
    for copy in [user for user in node.users if user.target is aten.clone.default]:
        copy.replace_all_uses_with(node)
    node.replace_all_uses_with(product)


def _product(a: Tensor, b: Tensor) -> Tensor | NotImplementedType:
    (_, rows, inner), columns = a.shape, b.shape[2]
    if inner == 1:
        return a * b
    on_onednn = a.is_cpu and a.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    if on_onednn and rows * inner * columns >= WIDE:
        return torch.ops.nnfit.wide_product(a, b)
    return NotImplemented


# An operator, so that tracing keeps it whole. `custom_op` would add 10 us to each call.
torch.library.define("nnfit::wide_product", "(Tensor a, Tensor b) -> Tensor")


@torch.library.impl("nnfit::wide_product", "cpu")
def _wide_product(a: Tensor, b: Tensor) -> Tensor:
    """`bmm` through oneDNN. MKL, which `bmm` calls, leaves AVX-512 unused on AMD processors."""
    linear = torch.ops.mkldnn._linear_pointwise
    if not (b[0].is_contiguous() or b[0].T.is_contiguous()):
        b = b.contiguous()  # with gaps between its rows, oneDNN would take 200 times as long
    if len(a) == 1:  # the usual tile at this size, which needs no copy
        return linear(a, b[0].T, None, "none", [], "")
    return torch.stack([linear(u, v, None, "none", [], "") for u, v in zip(a, b.mT, strict=True)])


@torch.library.register_fake("nnfit::wide_product")
def _wide_product_shape(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty(*a.shape[:2], b.shape[2])
