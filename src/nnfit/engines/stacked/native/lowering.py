"""From a traced graph to a `Program`.

A node's value is a tensor in one of the program's buffers, an `Expr` that has yet to be computed,
or an ordinary tensor if it follows from constants alone.
"""

import operator
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves

from nnfit.engines.stacked.graphs import Arguments
from nnfit.engines.stacked.native.expressions import (
    COMPARISONS,
    Expr,
    Unsupported,
    constant,
    load,
    where,
)
from nnfit.engines.stacked.native.functions import ELEMENTWISE, clamp
from nnfit.engines.stacked.native.program import Nest, Program

aten = torch.ops.aten

FILLS = ("full_like", "ones_like", "zeros_like", "new_zeros", "new_ones", "new_full")
COPIES = ("clone", "alias", "detach", "_to_copy", "convert_element_type", "lift_fresh_copy")


@dataclass
class Reshaped:
    """A reshaping that is no view. It is copied once it is known where to."""

    source: Tensor
    shape: Sequence[int]


@cache
def decompositions() -> dict[Any, Any]:
    """torch's own definitions of the operators that have none here."""
    table: dict[Any, Any] = _core_aten_decompositions_post_autograd() | get_decompositions(
        [aten.gelu, aten._log_softmax, aten._softmax, aten.native_layer_norm, aten.elu]
    )
    return {op: rule for op, rule in table.items() if not _is_known(op) and not op.is_view}


def lower(graph: GraphModule, program: Program, arguments: Arguments) -> None:
    """Add the graph's work to `program`. It returns the new state, and then the results."""
    _check_writes(graph)
    _merge_repeats_(graph)
    lowering = _Lowering(graph, program)
    values, count = list(map(lowering.lazy, lowering.run(*arguments.flat))), len(arguments.state)
    for place, value in zip(arguments.results, values[count:], strict=True):
        program.store([place], [value])
    if count:  # in one nest, which reads each element of the old state before it writes any
        program.store(arguments.state, values[:count])


class _Lowering(Interpreter):
    """Has a method for each operator that is not elementwise, under that operator's name."""

    def __init__(self, graph: GraphModule, program: Program) -> None:
        super().__init__(graph)
        self.extra_traceback, self.program = False, program
        self.stored = _worth_storing(graph)

    def run_node(self, node: Node) -> Any:
        if isinstance(like := node.meta.get("val"), Tensor) and not like.numel():
            if node.op == "placeholder":
                super().run_node(node)  # which moves on to the next argument
            return torch.empty(like.shape, dtype=like.dtype)
        if node.op != "call_function" or node.target is operator.getitem:
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        op: Any = node.target
        name, self.like = _name(op), node.meta["val"]
        if name in FILLS:  # which read only the shape and the type of their tensor
            model = node.all_input_nodes[0].meta["val"]
            args = torch.empty(model.shape, dtype=model.dtype), *args[1:]
        if not any(map(self._is_computed, tree_leaves((args, kwargs)))):
            return op(*(deepcopy(args) if op._schema.is_mutable else args), **kwargs)
        if name in COPIES:
            is_cast = self.like.dtype != node.all_input_nodes[0].meta["val"].dtype
            value = self.lazy(args[0]).to(self.like.dtype) if is_cast else args[0]
        elif name in ELEMENTWISE and "rounding_mode" not in kwargs:
            value = self._elementwise(name, node, args, kwargs)
        elif method := getattr(self, f"aten_{name}", None):
            value = method(*args, **kwargs)
        elif op.is_view:
            value = op(self.memory(args[0]), *args[1:], **kwargs)
        else:
            raise Unsupported(f"there is no native code for {op}")
        return self.memory(value) if node in self.stored and isinstance(value, Expr) else value

    def lazy(self, value: Any, dtype: torch.dtype | None = None) -> Expr:
        """`value` as a term of an expression."""
        if isinstance(value, Tensor) and not self._is_computed(value):
            if len(distinct := value.unique()) == 1:
                return constant(distinct.item(), dtype or value.dtype)
        elif isinstance(value, int | float):
            return constant(value, dtype or self.like.dtype)
        is_pending = isinstance(value, Expr) and value not in self.program.computed
        term = value if is_pending else load(self.memory(value))
        return term.to(dtype or term.dtype)

    def memory(self, value: Any) -> Tensor:
        """`value` in a buffer."""
        if isinstance(value, Expr):
            return self.program.compute(value)
        if isinstance(value, Reshaped):
            varies = self.program.varies(load(value.source))
            self._put(
                result := self.program.allocate(value.shape, value.source.dtype, varies), value
            )
            return result
        return value if self._is_computed(value) else self.program.embed(value)

    def aten_view(self, x: Any, _shape: Sequence[int]) -> Tensor | Reshaped:
        x = x.source if isinstance(x, Reshaped) else self.memory(x)
        try:
            return x.view(self.like.shape)
        except RuntimeError:
            return Reshaped(x, self.like.shape)

    def aten_sum(
        self, x: Any, axes: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> Tensor:
        return self._reduce(self._whole(x).to(self.like.dtype), axes, "sum")

    def aten_amax(self, x: Any, axes: Any = None, keepdim: bool = False) -> Tensor:
        return self._reduce(self._whole(x), axes, "max")

    def aten_mean(self, x: Any, *args: Any, **kwargs: Any) -> Expr:
        x = self._whole(x)
        share = self.like.numel() / torch.Size(x.shape).numel()
        return load(self.aten_sum(x, *args, **kwargs)) * share

    def aten_var_mean(
        self, x: Any, axes: Any = None, correction: int = 1, keepdim: bool = False
    ) -> tuple[Expr, Tensor]:
        x, self.like = load(self.memory(x)), self.like[0]
        count, axes = torch.Size(x.shape).numel() / self.like.numel(), _axes(axes, len(x.shape))
        mean = self.memory(load(self.program.reduce(x, axes)) / count)
        deviations = x - load(mean)
        squares = self._reduce(deviations * deviations, axes, "sum")
        return load(squares) / (count - correction), mean.view(self.like.shape)

    def aten_mm(self, a: Any, b: Any, initial: Expr | None = None) -> Tensor | Expr:
        a, b = self.memory(a), self.memory(b)
        if a.shape[-1] == 1:  # an outer product, which fuses with whatever reads it
            return load(a) * load(b) if initial is None else load(a) * load(b) + initial
        products = load(a.mT.movedim(-2, 0)[..., None]) * load(b.movedim(-2, 0)[..., None, :])
        return self.program.reduce(products, [0], initial=initial)[0]

    aten_bmm = aten_mm

    def aten_addmm(self, bias: Any, a: Any, b: Any, **factors: float) -> Tensor | Expr:
        if any(factor != 1 for factor in factors.values()):
            raise Unsupported("addmm has factors")
        return self.aten_mm(a, b, load(self.memory(bias)))

    def aten_cat(self, parts: Sequence[Any], axis: int = 0) -> Tensor:
        result = self._blank()
        sizes = [part.shape[axis] for part in parts]
        for place, part in zip(result.split(sizes, axis), parts, strict=True):
            self._put(place, part)
        return result

    def aten_slice_scatter(self, base: Any, part: Any, *where: int) -> Tensor:
        self._put(result := self._blank(), base)
        self._put(aten.slice(result, *where), part)
        return result

    def aten_select_scatter(self, base: Any, part: Any, axis: int, index: int) -> Tensor:
        self._put(result := self._blank(), base)
        self._put(result.select(axis, index), part)
        return result

    def aten_embedding(self, table: Any, rows: Any, *_options: Any) -> Tensor:
        return self.aten_index(table, [rows])

    def aten_index(self, x: Any, indices: Sequence[Any]) -> Tensor:
        x, shape = self.memory(x), tuple(self.like.shape)
        axis = len(shape) - 1 if len(indices) < x.ndim else None
        x = x if axis is None else self.program.along(x, x.ndim - 1)
        result = self.program.allocate(shape, x.dtype, varies=True, axis=axis)
        self.program.step.append(Nest([load(result)], [self._indexed(x, indices)], shape, axis))
        return result

    def aten_index_put(
        self, base: Any, indices: Sequence[Any], values: Any, accumulate: bool = False
    ) -> Tensor:
        self._put(result := self._blank(), base)
        self._scatter(self._indexed(result, indices), values, accumulate)
        return result

    def aten_gather(self, x: Any, axis: int, index: Any) -> Tensor:
        result, value = self._blank(), self._gathered(self.memory(x), axis, index)
        self.program.add(Nest([load(result)], [value], value.shape, None))
        return result

    def aten_scatter_add(self, base: Any, axis: int, index: Any, values: Any) -> Tensor:
        self._put(result := self._blank(), base)
        self._scatter(self._gathered(result, axis, index), values, accumulate=True)
        return result

    def _elementwise(self, name: str, node: Node, args: Sequence, kwargs: dict) -> Expr:
        shape, dtype = tuple(self.like.shape), self.like.dtype
        if name in COMPARISONS:
            sides: list[Any] = [a.meta["val"] if isinstance(a, Node) else a for a in node.args]
            dtype = torch.result_type(*sides)

        def term(value: Any, dtype: torch.dtype) -> Expr | None:
            if isinstance(value, Expr) and value.shape != shape:
                value = self.memory(value)  # or it would be computed again wherever it broadcasts
            return None if value is None else self.lazy(value, dtype)

        types = [torch.bool if name == "where" and not n else dtype for n in range(len(args))]
        value = ELEMENTWISE[name](*map(term, args, types, strict=False), **kwargs)
        return value if value.shape == shape else load(self.memory(value).expand(shape))

    def _reduce(self, x: Expr, axes: Any, combine: str) -> Tensor:
        return self.program.reduce(x, _axes(axes, len(x.shape)), combine).view(self.like.shape)

    def _whole(self, value: Any) -> Expr:
        """As `lazy`, but with its shape even if it is one number throughout."""
        return value if isinstance(value, Expr) else load(self.memory(value))

    def _blank(self) -> Tensor:
        """Room for the node's result, which several nests may fill."""
        return self.program.allocate(self.like.shape, self.like.dtype, varies=True)

    def _put(self, place: Tensor, value: Any) -> None:
        if isinstance(value, Reshaped):
            place, value = place.view(value.source.shape), value.source
        if place.numel():
            self.program.store([place], [self.lazy(value, place.dtype)])

    def _indexed(self, x: Tensor, indices: Sequence[Any]) -> Expr:
        """x[:, ..., index], for one tensor of whole numbers."""
        *skipped, index = indices
        index, axis = self.memory(index), len(skipped)
        if index.dtype == torch.bool or any(each is not None for each in skipped):
            raise Unsupported("it indexes by a mask or by several tensors")
        shape = *x.shape[:axis], *index.shape, *x.shape[axis + 1 :]
        strides = *x.stride()[:axis], *[0] * index.ndim, *x.stride()[axis + 1 :]
        index = index[(..., *[None] * (x.ndim - axis - 1))]
        return self._taken(x.as_strided(shape, strides), index, x, axis)

    def _gathered(self, x: Tensor, axis: int, index: Any) -> Expr:
        index, strides = self.memory(index), list(x.stride())
        strides[axis] = 0
        return self._taken(x.as_strided(index.shape, strides), index, x, axis)

    def _scatter(self, place: Expr, values: Any, accumulate: bool) -> None:
        value = place + self.lazy(values) if accumulate else self.lazy(values)
        self.program.add(Nest([place], [value], place.shape, None))

    def _is_computed(self, value: Any) -> bool:
        if isinstance(value, Tensor):
            return self.program.holds(value)
        return isinstance(value, Expr | Reshaped)

    def _taken(self, origin: Tensor, index: Tensor, x: Tensor, axis: int) -> Expr:
        """`origin`, which lies at 0 along an axis of `x`, moved `index` places along that axis."""
        place, size = load(index).to(torch.int64), x.shape[axis]
        if not self.program.buffer(x).is_shared:
            # An index that a diverged member computed must not reach outside its buffer.
            place = clamp(where(place < 0, place + size, place), 0, size - 1)
        return Expr("take", (place,), x.dtype, tuple(origin.shape), origin, x.stride(axis))


def _name(op: Any) -> str:
    """One name for an operator's overloads and its in-place form, which here makes a new value."""
    name = getattr(op, "_opname", "").removeprefix("_unsafe_").removesuffix("_")
    return {"sgn": "sign", "clamp_min": "clamp", "reshape": "view"}.get(name, name)


def _is_known(op: Any) -> bool:
    name = _name(op)
    return name in (*ELEMENTWISE, *COPIES, *FILLS) or hasattr(_Lowering, f"aten_{name}")


def _axes(axes: Sequence[int] | None, ndim: int) -> list[int]:
    return [axis % ndim for axis in axes] if axes and ndim else list(range(ndim))


def _merge_repeats_(graph: GraphModule) -> None:
    """An activation's derivative often repeats most of the activation."""
    first: dict[str, Node] = {}
    for node in graph.graph.nodes:
        if node.op == "call_function" and _name(node.target) in ("alias", "detach"):
            node.replace_all_uses_with(node.all_input_nodes[0])
        elif node.op == "call_function":
            key = repr((node.target, node.args, node.kwargs))
            if first.setdefault(key, node) is not node:
                node.replace_all_uses_with(first[key])
    graph.graph.eliminate_dead_code()


def _worth_storing(graph: GraphModule) -> set[Node]:
    """The nodes that more than one nest would otherwise compute. A mask is cheaper to redo."""
    nests: dict[Node, set[Node]] = {}  # that would compute whatever a node reads
    stored = set()
    for node in reversed(graph.graph.nodes):
        readers = {nest for user in node.users for nest in nests[user]}
        if len(readers) > 1 and getattr(node.meta.get("val"), "dtype", None) != torch.bool:
            stored.add(node)
        fuses = _name(node.target) in (*ELEMENTWISE, *COPIES) and node not in stored
        nests[node] = readers if fuses else {node}
    return stored


def _check_writes(graph: GraphModule) -> None:
    """A write in place is lowered as a new value, which no other view of the tensor would see."""
    origins: dict[Node, Node] = {}
    written: dict[Node, Node] = {}  # the latest write to each origin
    for node in graph.graph.nodes:
        for read in node.all_input_nodes:
            if origins[read] in written and read < written[origins[read]]:
                raise Unsupported(f"{written[origins[read]].target} writes through a view")
        op: Any = node.target
        writes = hasattr(op, "_schema") and op._schema.is_mutable
        shares = writes or op is operator.getitem or getattr(op, "is_view", False)
        origins[node] = origins[node.all_input_nodes[0]] if shares else node
        if writes:
            written[origins[node]] = node
