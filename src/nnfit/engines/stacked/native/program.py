"""A step as a list of loop nests over buffers, and the choice of how each buffer is laid out.

A tensor here only stands for a place in a buffer, so torch works out the strides of every view.
Loops run over whole vectors. Buffers have room for the lanes that spill past the end of a row,
whose values no true element ever depends on.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.engines.stacked.native.expressions import Expr, Unsupported, load, terms

# Rough cycles, by which an axis is chosen.
TERM_COST = 0.25  # of one term of an expression, on one vector
ACROSS_LANES_COST = 5  # of adding up a vector's lanes
ROW_OF_TILE_COST = 3  # of transposing a square tile, for each of its rows
ALIASED = 256  # bytes. Rows a multiple of this apart would crowd into a few sets of the cache


class Processor(NamedTuple):
    lanes: int  # of a vector of the step's floating-point type
    registers: int


@dataclass(eq=False)
class Buffer:
    memory: Tensor
    varies: bool  # from step to step. What does not is computed once, before a member's first
    is_constant: bool = False  # then `memory` holds its values
    is_shared: bool = False  # an argument of any length, which all members read where it lies


@dataclass
class Nest:
    """For each index of `shape`, put each value in its place, or combine them along `reduced`."""

    places: Sequence[Expr]
    values: Sequence[Expr]
    shape: tuple[int, ...]
    axis: int | None  # along which it is vectorised
    copies: dict[Expr, Tensor] = field(default_factory=dict)  # that some loads read instead
    may_spill: bool = True  # past the end of its places' rows
    reduced: tuple[int, ...] = ()
    combine: str = "sum"
    initial: Expr | None = None  # which is added to a sum

    @property
    def tensors(self) -> list[Tensor]:
        parts = terms(*self.places, *self.values, *filter(None, [self.initial]))
        return [self.copies.get(term, term.data) for term in parts if isinstance(term.data, Tensor)]


class Transposition(NamedTuple):
    """A copy of a matrix whose rows are contiguous, into one whose columns are."""

    target: Tensor
    source: Tensor

    @property
    def tensors(self) -> list[Tensor]:
        return [self.target, self.source]


class Program:
    def __init__(self, processor: Processor) -> None:
        self.processor, self.lanes = processor, processor.lanes
        self.buffers: dict[int, Buffer] = {}
        self.setup: list[Nest | Transposition] = []
        self.step: list[Nest | Transposition] = []
        self.computed: dict[Expr, Tensor] = {}
        self._copies: dict[tuple, Tensor] = {}
        self._axes: dict[tuple[int, ...], int] = {}  # the latest choice for each shape

    def holds(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() in self.buffers

    def buffer(self, tensor: Tensor) -> Buffer:
        return self.buffers[tensor.untyped_storage().data_ptr()]

    def varies(self, *values: Expr) -> bool:
        tensors = (term.data for term in terms(*values) if isinstance(term.data, Tensor))
        return any(self.buffer(tensor).varies for tensor in tensors)

    def allocate(
        self, shape: Sequence[int], dtype: torch.dtype, varies: bool, axis: int | None = None
    ) -> Tensor:
        """A tensor whose rows lie along `axis` and are padded, or else a contiguous one."""
        if axis is None:
            memory = torch.empty(math.prod(shape) + self.lanes, dtype=dtype)
            tensor = memory[: -self.lanes].view(tuple(shape))
        else:
            others, pitch = [*shape[:axis], *shape[axis + 1 :]], self._whole(shape[axis])
            pitch += self.lanes * (pitch * dtype.itemsize % ALIASED == 0)
            memory = torch.empty(math.prod(others) * pitch + self.lanes, dtype=dtype)
            rows = memory[: -self.lanes].view(*others, pitch)
            tensor = rows[..., : shape[axis]].movedim(-1, axis)
        self.buffers[memory.data_ptr()] = Buffer(memory, varies)
        return tensor

    def embed(self, values: Tensor) -> Tensor:
        """A copy of `values` that is compiled into the code."""
        if not values.numel():
            raise Unsupported("it computes with an empty tensor")
        tensor = self.allocate(values.shape, values.dtype, varies=False)
        buffer = self.buffer(tensor)
        buffer.memory.zero_()
        buffer.is_constant = True
        return tensor.copy_(values)

    def compute(self, value: Expr) -> Tensor:
        """`value`, in memory."""
        if value.op == "load":
            return value.data
        if value not in self.computed:
            axis = self._best_axis(value)
            self.computed[value] = self.allocate(value.shape, value.dtype, self.varies(value), axis)
            self.add(Nest([load(self.computed[value])], [value], value.shape, axis))
        return self.computed[value]

    def store(self, places: Sequence[Tensor], values: Sequence[Expr]) -> None:
        """Write into tensors of one layout, and touch nothing beside them."""
        shape, strides = tuple(places[0].shape), places[0].stride()
        axis = next((d for d, size in enumerate(shape) if size > 1 and strides[d] == 1), None)
        self.add(Nest(list(map(load, places)), values, shape, axis, may_spill=False))

    def reduce(
        self, value: Expr, axes: Sequence[int], combine: str = "sum", initial: Expr | None = None
    ) -> Tensor:
        """`value` combined along `axes`, which stay with a size of 1."""
        reduced = tuple(d for d in axes if value.shape[d] > 1)
        if not reduced:
            return self.compute(value if initial is None else value + initial)
        shape = tuple(1 if d in reduced else size for d, size in enumerate(value.shape))
        inputs = [value, *filter(None, [initial])]
        axis = self._best_axis(value, reduced)
        kept_axis = None if axis in reduced else axis
        result = self.allocate(shape, value.dtype, self.varies(*inputs), kept_axis)
        nest = Nest([load(result)], [value], value.shape, axis)
        nest.reduced, nest.combine, nest.initial = reduced, combine, initial
        self.add(nest)
        return result

    def add(self, nest: Nest) -> None:
        """Append `nest`, after any copies that let it load whole vectors."""
        if nest.axis is not None:
            for term in terms(*nest.values, *filter(None, [nest.initial])):
                if term.op == "load":
                    nest.copies[term] = self.along(term.data.expand(nest.shape), nest.axis)
        (self.step if self.varies(*nest.places) else self.setup).append(nest)

    def along(self, tensor: Tensor, axis: int) -> Tensor:
        """`tensor`, or a copy of it, whose neighbours along `axis` are neighbours in memory."""
        if _is_ready(tensor, axis):
            return tensor
        order, key = _essence(tensor, axis)
        sizes = [tensor.shape[d] for d in order]
        if key not in self._copies:
            source = tensor.as_strided(sizes, [tensor.stride(d) for d in order])
            varies = self.varies(load(source))
            if self._has_tiles(tensor, axis):
                room = self.allocate([sizes[0], self._whole(sizes[1])], tensor.dtype, varies, 0)
                copy = room[:, : sizes[1]]
                (self.step if varies else self.setup).append(Transposition(copy, source))
            else:
                copy = self.allocate(sizes, tensor.dtype, varies, 0)
                self.add(Nest([load(copy)], [load(source)], tuple(sizes), None))
            self._copies[key] = copy
        strides = dict(zip(order, self._copies[key].stride(), strict=True))
        spread = [strides.get(d, 0) for d in range(tensor.ndim)]
        return self._copies[key].as_strided(tensor.shape, spread)

    def _best_axis(self, value: Expr, reduced: tuple[int, ...] = ()) -> int | None:
        """The axis along which a nest costs least to vectorise."""
        parts, shape = list(terms(value)), value.shape
        tensors = [term.data.expand(shape) for term in parts if term.op == "load"]
        kept = [d for d, size in enumerate(shape) if size > 1 and d not in reduced]
        result = tuple(shape[d] for d in kept)
        # A result tends to meet others of its shape, and is transposed unless it lies as they do.
        usual = kept[self._axes.get(result, -1)] if len(kept) > 1 else None

        def cost(axis: int) -> float:
            vectors = math.prod(shape) / shape[axis] * math.ceil(shape[axis] / self.lanes)
            total = vectors * TERM_COST * max(len(parts) - len(tensors), 2)
            total += sum(self._cost_of_copy(tensor, axis) for tensor in tensors)
            if axis in reduced:
                return total + math.prod(result) * ACROSS_LANES_COST
            return total + (self._cost_of_tiles(result) if usual not in (None, axis) else 0)

        axes = [d for d in reversed(range(len(shape))) if shape[d] > 1]
        if (best := min(axes, key=cost, default=None)) in kept:
            self._axes[result] = kept.index(best)
        return best

    def _cost_of_copy(self, tensor: Tensor, axis: int) -> float:
        order, key = _essence(tensor, axis)
        if _is_ready(tensor, axis) or key in self._copies or not self.varies(load(tensor)):
            return 0
        sizes = [tensor.shape[d] for d in order]
        return self._cost_of_tiles(sizes) if self._has_tiles(tensor, axis) else math.prod(sizes)

    def _cost_of_tiles(self, sizes: Sequence[int]) -> float:
        return math.prod(map(self._whole, sizes)) / self.lanes * ROW_OF_TILE_COST

    def _has_tiles(self, tensor: Tensor, axis: int) -> bool:
        """Whether it is a matrix that is quicker to transpose by tiles than by elements."""
        order, _ = _essence(tensor, axis)
        sizes = [tensor.shape[d] for d in order]
        is_matrix = len(order) == 2 and tensor.stride(order[1]) == 1
        return is_matrix and self._cost_of_tiles(sizes) < math.prod(sizes)

    def _whole(self, size: int) -> int:
        return math.ceil(size / self.lanes) * self.lanes


def _is_ready(tensor: Tensor, axis: int) -> bool:
    return tensor.shape[axis] == 1 or tensor.stride(axis) <= 1


def _essence(tensor: Tensor, axis: int) -> tuple[list[int], tuple]:
    """`axis` and then the other axes along which `tensor` varies, and a key that is the same for
    all views of the same elements."""
    others = [d for d, size in enumerate(tensor.shape) if size > 1 and tensor.stride(d)]
    order = [axis, *sorted(set(others) - {axis}, key=tensor.stride, reverse=True)]
    return order, (tensor.data_ptr(), *((tensor.shape[d], tensor.stride(d)) for d in order))
