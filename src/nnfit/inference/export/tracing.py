"""From a PyTorch function to its `Arithmetic`, by following the operators that it calls on one row.

No layer is known by name, so a user's own network is described just as a built-in one is.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from nnfit.errors import UserError
from nnfit.inference.export import arithmetic as terms
from nnfit.inference.export.arithmetic import FUNCTIONS, Arithmetic, Builder, Input, Vector
from nnfit.inference.export.decompositions import decompositions

# Operators that only move elements about, and how many of their first arguments hold them.
_MOVES = dict.fromkeys(
    (
        "_unsafe_view", "alias", "as_strided", "cat", "clone", "detach", "diagonal", "expand",
        "flip", "permute", "repeat", "select", "slice", "split_with_sizes", "squeeze", "unfold",
        "unsqueeze", "view",
    ),
    1,
) | {"copy": 2, "select_scatter": 2, "slice_scatter": 2}  # fmt: skip
# Operators whose result does not depend on the values of their argument.
_BLIND = ("_assert_tensor_metadata", "empty_like", "full_like")


def _unsupported(name: str) -> UserError:
    return UserError(
        f"The model cannot be exported to this format, which has no spelling of PyTorch's operator "
        f"{name}. Use format=onnx or format=pt2."
    )


@dataclass(frozen=True)
class Traced:
    """A tensor that depends on the row. `positions` has its shape, and points into `vector`."""

    vector: Vector
    positions: Tensor


def trace(function: Callable[[Tensor], dict[str, Tensor]], width: int) -> Arithmetic:
    """Describe `function`, which takes float64 rows of shape (B, width)."""
    example = torch.ones(1, width, dtype=torch.float64)
    table = decompositions()
    graph = make_fx(lambda rows: function(rows), table)(
        example
    )  # it miscounts a method's arguments
    # A second pass removes changes in place, which decompositions too may have made.
    graph = make_fx(torch.func.functionalize(graph), table)(example)
    graph.graph.eliminate_dead_code()
    tracer, row = _Tracer(graph), Input(width, ())
    outputs = tracer.run(_whole(row, example.shape))
    return Arithmetic(row, {name: tracer.vector(value) for name, value in outputs.items()})


def _whole(vector: Vector, shape: Sequence[int]) -> Traced:
    return Traced(vector, torch.arange(vector.size).view(tuple(shape)))


class _Tracer(fx.Interpreter):
    """Runs a graph on `Traced` values. What does not depend on the row is simply computed."""

    def __init__(self, graph: fx.GraphModule) -> None:
        super().__init__(graph)
        self.builder, self.extra_traceback = Builder(), False

    def run_node(self, node: fx.Node) -> Any:
        if node.op != "call_function" or node.target is operator.getitem:
            return super().run_node(node)
        target: Any = node.target
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if not any(isinstance(self.env[source], Traced) for source in node.all_input_nodes):
            return target(*args, **kwargs)
        name, result = target.overloadpacket.__name__, node.meta.get("val")
        if name in _BLIND:
            like = node.all_input_nodes[0].meta["val"]
            return target(torch.zeros(like.shape, dtype=like.dtype), *args[1:], **kwargs)
        if isinstance(result, Tensor) and not result.numel():
            return torch.zeros(result.shape, dtype=result.dtype)
        if name in _MOVES:
            return self.move(target, args, kwargs, _MOVES[name])
        if name == "_to_copy":
            return self.convert(args[0], node.all_input_nodes[0].meta["val"].dtype, result)
        if name.startswith("bitwise") and getattr(result, "dtype", None) != torch.bool:
            raise _unsupported(name)
        if rule := _RULES.get(name):
            return rule(self, *args, **kwargs)
        if name in FUNCTIONS:
            return self.apply(name, *args)
        raise _unsupported(name)

    def traced(self, value: Any) -> Traced:
        if isinstance(value, Traced):
            return value
        values = torch.as_tensor(value, dtype=torch.float64).detach()
        return _whole(self.builder.constant(values.numpy()), values.shape)

    def vector(self, value: Any) -> Vector:
        """The elements of `value`, in order."""
        value = self.traced(value)
        return self.builder.pick(value.vector, value.positions.flatten().numpy())

    def together(self, values: Sequence[Any]) -> tuple[Vector, list[Tensor]]:
        """One vector that holds all the `values`, and the positions of each in it."""
        starts: dict[Vector, int] = {}
        positions = []
        for value in map(self.traced, values):
            start = starts.setdefault(value.vector, sum(vector.size for vector in starts))
            positions.append(value.positions + start)
        return self.builder.join([vector for vector in starts if vector.size]), positions

    def move(self, target: Callable, args: Any, kwargs: dict, count: int) -> Any:
        """Let PyTorch move the positions, just as it would move the elements."""
        is_list = isinstance(args[0], list)
        vector, positions = self.together(args[0] if is_list else args[:count])
        moved = target(*([positions] if is_list else positions), *args[count:], **kwargs)
        if isinstance(moved, Tensor):
            return Traced(vector, moved.contiguous())
        return [Traced(vector, part.contiguous()) for part in moved]

    def apply(self, function: str, *values: Any) -> Traced:
        operands = [self.traced(value) for value in values]
        shape = torch.broadcast_shapes(*(operand.positions.shape for operand in operands))
        sources = []
        for operand in operands:
            positions = operand.positions.expand(shape).flatten().numpy()
            held = getattr(operand.vector, "values", np.arange(operand.vector.size))[positions]
            is_uniform = np.array_equal(held, np.full_like(held, held[0]), equal_nan=True)
            sources.append(
                self.builder.pick(operand.vector, positions[: 1 if is_uniform else None])
            )
        result = self.builder.apply(function, *sources)
        if result.size < math.prod(shape):
            return Traced(result, torch.zeros(shape, dtype=torch.long))
        return _whole(result, shape)

    def convert(self, x: Traced, dtype: torch.dtype, result: Any) -> Traced:
        """Every float is as precise as the format is."""
        if result.dtype == torch.bool and dtype != torch.bool:
            return self.negate(self.apply("eq", x, 0))
        is_cut = dtype.is_floating_point and not result.dtype.is_floating_point
        return self.apply("trunc", x) if is_cut else x

    def negate(self, truth: Any) -> Traced:
        return self.apply("eq", truth, 0)

    def divide(self, a: Any, b: Any, rounding_mode: str | None = None) -> Traced:
        quotient = self.apply("div", a, b)
        return self.apply(rounding_mode, quotient) if rounding_mode else quotient

    def scaled(self, x: Any, alpha: float) -> Any:
        return self.apply("mul", x, alpha) if isinstance(x, Traced) else x * alpha

    def clamp(self, x: Any, min: Any = None, max: Any = None) -> Traced:
        x = x if min is None else self.apply("maximum", x, min)
        return x if max is None else self.apply("minimum", x, max)

    def power(self, x: Any, exponent: Any) -> Traced:
        if isinstance(exponent, int | float) and exponent in (2, 3):  # pow() is large in firmware
            return self.apply("mul", x, x if exponent == 2 else self.power(x, 2))
        return self.apply("pow", x, exponent)

    def pad(self, x: Traced, pad: Sequence[int], value: float = 0) -> Traced:
        vector, (positions, fill) = self.together([x, value])
        return Traced(vector, torch.constant_pad_nd(positions, pad, int(fill)))

    def put(self, x: Any, indices: list, values: Any, accumulate: bool = False) -> Traced:
        if accumulate or any(isinstance(index, Traced) for index in indices):
            raise _unsupported("index_put")
        vector, (old, new) = self.together([x, values])
        return Traced(vector, torch.ops.aten.index_put(old, indices, new))

    def index(self, x: Any, indices: list) -> Traced:
        """x[indices], where some indices may depend on the row."""
        x, select = self.traced(x), torch.ops.aten.index
        moving = {axis: index for axis, index in enumerate(indices) if isinstance(index, Traced)}
        if not moving:
            return Traced(x.vector, select(x.positions, indices).contiguous())
        table = _whole(self.vector(x), x.positions.shape)
        first = [i.positions * 0 if isinstance(i, Traced) else i for i in indices]
        places: Any = select(table.positions, first)  # as if every moving index were 0
        for axis, index in moving.items():
            # Select from an axis that lists the index's own elements, to lay them out alike.
            sizes = list(table.positions.shape)
            length, sizes[axis] = sizes[axis], index.vector.size
            listing = torch.arange(sizes[axis]).view(-1, *[1] * (len(sizes) - axis - 1))
            chosen = [*first[:axis], index.positions, *first[axis + 1 :]]
            laid_out = Traced(index.vector, select(listing.expand(sizes), chosen))
            wrap = self.apply("mul", self.apply("lt", laid_out, 0), length)
            step = self.apply(
                "mul", self.apply("add", laid_out, wrap), table.positions.stride(axis)
            )
            places = self.apply("add", step, places)
        at = self.vector(places)
        found = self.builder.make(terms.Gather, at.size, [table.vector, at])
        return _whole(found, places.positions.shape)

    def reduce(
        self, x: Traced, dim: Any = None, keepdim: bool = False, *, function: str, dtype: Any = None
    ) -> Traced:
        axes = tuple(dim or range(x.positions.dim()))
        shape = x.positions.sum(axes, keepdim).shape
        last = x.positions.movedim(axes, tuple(range(-len(axes), 0)))
        runs, size = self.vector(Traced(x.vector, last)), math.prod(shape)
        if runs.size > size:
            runs = self.builder.make(terms.Reduce, size, [runs], function, runs.size // size)
        return _whole(runs, shape)

    def product(self, a: Any, b: Any) -> Traced:
        a, b = self.traced(a), self.traced(b)
        (groups, rows, length), units = a.positions.shape, b.positions.shape[2]
        if length == 1:
            return self.apply("mul", a, b)
        sources = self.vector(a), self.vector(Traced(b.vector, b.positions.mT))
        size = groups * rows * units
        made = self.builder.make(terms.Product, size, sources, rows, units, length)
        return _whole(made, (groups, rows, units))


# Operators that need more than one of `FUNCTIONS` under the same name. `t` is the tracer.
_RULES: dict[str, Callable[..., Traced]] = {
    "add": lambda t, a, b, alpha=1: t.apply("add", a, t.scaled(b, alpha)),
    "amax": partial(_Tracer.reduce, function="max"),
    "bitwise_and": lambda t, a, b: t.apply("mul", a, b),
    "bitwise_not": _Tracer.negate,
    "bitwise_or": lambda t, a, b: t.apply("maximum", a, b),
    "bitwise_xor": lambda t, a, b: t.negate(t.apply("eq", a, b)),
    "bmm": _Tracer.product,
    "clamp": _Tracer.clamp,
    "constant_pad_nd": _Tracer.pad,
    "div": _Tracer.divide,
    "ge": lambda t, a, b: t.apply("le", b, a),
    "gt": lambda t, a, b: t.apply("lt", b, a),
    "index": _Tracer.index,
    "index_put": _Tracer.put,
    "isinf": lambda t, x: t.apply("eq", t.apply("abs", x), math.inf),
    "logical_and": lambda t, a, b: t.negate(t.apply("maximum", t.negate(a), t.negate(b))),
    "logical_not": _Tracer.negate,
    "logical_or": lambda t, a, b: t.negate(t.apply("mul", t.negate(a), t.negate(b))),
    "ne": lambda t, a, b: t.negate(t.apply("eq", a, b)),
    "neg": lambda t, x: t.apply("sub", 0, x),
    "pow": _Tracer.power,
    "reciprocal": lambda t, x: t.apply("div", 1, x),
    "sub": lambda t, a, b, alpha=1: t.apply("sub", a, t.scaled(b, alpha)),
    "sum": partial(_Tracer.reduce, function="sum"),
}
