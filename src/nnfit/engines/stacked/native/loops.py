"""A program's nests, as loops over vectors. A sum keeps a tile of its result in registers."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product

import torch
from torch import Tensor

from nnfit.engines.stacked.native.expressions import Expr, terms
from nnfit.engines.stacked.native.ir import Count, Function, literal, numbers, scalar, vector
from nnfit.engines.stacked.native.program import Nest, Processor, Transposition

# Along each axis: a loop's counter, and a fixed number of places beyond it.
Index = dict[int, tuple[Count, int]]
Pointers = Callable[[Tensor], str]  # to a tensor's first element

SIMPLE = 3  # terms, as in a product of two loads. More leave too few registers for a large tile
SMALL_TILE = 4  # vectors, which are enough to hide the latency of an addition


def write(f: Function, work: Nest | Transposition, pointer: Pointers, cpu: Processor) -> None:
    if isinstance(work, Transposition):
        _transpose(f, work, pointer, cpu.lanes)
    elif work.reduced:
        _Loops(f, work, pointer, cpu).reduce()
    else:
        _Loops(f, work, pointer, cpu).map()


class _Loops:
    def __init__(self, f: Function, nest: Nest, pointer: Pointers, cpu: Processor) -> None:
        self.f, self.nest, self.pointer, self.registers = f, nest, pointer, cpu.registers
        self.lanes = 1 if nest.axis is None else cpu.lanes
        # The vectorised axis is the innermost.
        axes = [d for d, size in enumerate(nest.shape) if size > 1]
        self.axes = sorted(axes, key=lambda d: d == nest.axis)
        self._loaded: dict[tuple[str, int], str] = {}

    def map(self) -> None:
        with ExitStack() as stack:
            index = self._enter(stack, self.axes)
            values = [self._evaluate(value, index) for value in self.nest.values]
            mask = None if self.nest.may_spill else self._mask(index)
            for place, value in zip(self.nest.places, values, strict=True):
                self._store(place, index, value, self.lanes, mask)

    def reduce(self) -> None:
        f, nest, (value,), (place,) = self.f, self.nest, self.nest.values, self.nest.places
        kind, is_across = vector(value.dtype, self.lanes), nest.axis in nest.reduced
        neutral = literal(0 if nest.combine == "sum" else -math.inf, value.dtype)
        with ExitStack() as outer:
            tile = self._enter_tile(outer)
            totals = [neutral] * len(tile)
            if nest.initial and not is_across:
                totals = [self._evaluate(nest.initial, at) for at in tile]
            with ExitStack() as inner:
                along = self._enter(
                    inner, [d for d in self.axes if d in nest.reduced], totals, kind
                )
                mask = self._mask(along) if is_across else None
                for n, at in enumerate(tile):
                    term = self._evaluate(value, at | along)
                    if mask:
                        term = f.value(f"select {mask}, {kind} {term}, {kind} {neutral}")
                    totals[n] = self._combined(totals[n], term, kind)
            for at, total in zip(tile, totals, strict=True):
                if is_across:
                    self._store(place, at, self._across(total, at), 1)
                else:
                    self._store(place, at, total, self.lanes)

    def _enter(
        self,
        stack: ExitStack,
        axes: Sequence[int],
        carried: list[str] | None = None,
        kind: str = "",
    ) -> Index:
        loops = (self.f.loop(self.nest.shape[d], self._unit(d), carried, kind) for d in axes)
        return {d: (stack.enter_context(loop), 0) for d, loop in zip(axes, loops, strict=True)}

    def _enter_tile(self, stack: ExitStack) -> list[Index]:
        """Loop over the tiles of the result, and give the index of each vector in one."""
        places = {}
        for axis, count in self._tile().items():
            unit = self._unit(axis)
            size, span = math.ceil(self.nest.shape[axis] / unit) * unit, count * unit
            start = stack.enter_context(self.f.loop(size, span))
            if size % span:  # the last tile overlaps the one before, so that all are alike
                start = self.f.value(f"call i64 @llvm.smin(i64 {start}, i64 {size - span})")
            places[axis] = [(start, n * unit) for n in range(count)]
        rows_first = list(places)[::-1]
        return [
            dict(zip(rows_first, at, strict=True))
            for at in product(*map(places.get, rows_first))  # type: ignore[arg-type]
        ]

    def _tile(self) -> dict[int, int]:
        """Vectors along each axis of the result, outermost loop first."""
        nest = self.nest
        kept = [d for d in reversed(self.axes) if d not in nest.reduced]
        sizes = [math.ceil(nest.shape[d] / self._unit(d)) for d in kept]
        is_product = len(list(terms(*nest.values))) == SIMPLE and nest.axis in kept
        if not (is_product and len(kept) > 1):
            counts = [_even(size, SMALL_TILE) for size in sizes[:1]]
        else:

            def tile(most: int) -> list[int]:
                columns = _even(
                    sizes[0], most
                )  # which each take a register, as does a row's factor
                return [columns, _even(sizes[1], min((self.registers - 1) // columns - 1, 12))]

            def cost(counts: list[int]) -> float:
                tiles = math.prod(math.ceil(s / n) for s, n in zip(sizes, counts, strict=False))
                return tiles * (max(math.prod(counts), sum(counts), 8) + sum(counts) / 4)

            counts = min(map(tile, range(1, self.registers // 6 + 1)), key=cost)
        return dict(zip(kept, [*counts, *[1] * len(kept)], strict=False))

    def _unit(self, axis: int) -> int:
        return self.lanes if axis == self.nest.axis else 1

    def _mask(self, index: Index) -> str | None:
        """The lanes that lie within the row, unless all always do."""
        if (axis := self.nest.axis) is None or self.nest.shape[axis] % self.lanes == 0:
            return None
        mask = self.f.lanes_before(self.nest.shape[axis], index[axis][0], self.lanes)
        return f"<{self.lanes} x i1> {mask}"

    def _combined(self, total: str, term: str, kind: str) -> str:
        if self.nest.combine == "max":
            return self.f.value(f"call {kind} @llvm.maximum({kind} {total}, {kind} {term})")
        add = "fadd contract" if self.nest.values[0].dtype.is_floating_point else "add"
        return self.f.value(f"{add} {kind} {total}, {term}")

    def _across(self, total: str, index: Index) -> str:
        """A vector's lanes, combined by halves into one."""
        dtype, lanes = self.nest.values[0].dtype, self.lanes
        while lanes > 1:
            whole, lanes = vector(dtype, lanes), lanes // 2
            halves = (
                self.f.value(f"shufflevector {whole} {total}, {whole} poison, {numbers(half)}")
                for half in (range(lanes), range(lanes, 2 * lanes))
            )
            total = self._combined(*halves, vector(dtype, lanes))  # type: ignore[call-arg]
        if self.nest.initial is None:
            return total
        return self._combined(total, self._evaluate(self.nest.initial, index, 1), vector(dtype, 1))

    def _evaluate(self, value: Expr, index: Index, lanes: int = 0) -> str:
        lanes = lanes or self.lanes
        return self.f.evaluate(value, lanes, partial(self._load, index=index, lanes=lanes))

    def _address(self, term: Expr, index: Index) -> tuple[str, bool]:
        """Where a load or a take lies at `index`, and whether it differs from lane to lane."""
        tensor = self.nest.copies.get(term, term.data).expand(self.nest.shape)
        size, strides = tensor.itemsize, tensor.stride()
        pointer = self.pointer(tensor)
        for axis, (counter, _) in index.items():
            pointer = self.f.offset(pointer, counter, strides[axis] * size)
        if term.op == "take":
            place = self._evaluate(term.operands[0], index, 1)
            place = self.f.value(f"bitcast <1 x i64> {place} to i64")
            pointer = self.f.offset(pointer, place, term.stride * size)
        beyond = sum(strides[axis] * places for axis, (_, places) in index.items())
        moves = self.nest.axis is not None and strides[self.nest.axis] != 0
        return self.f.offset(pointer, beyond, size), moves

    def _load(self, term: Expr, index: Index, lanes: int) -> str:
        pointer, moves = self._address(term, index)
        if (pointer, lanes) not in self._loaded:
            count, element = lanes if moves else 1, _stored(term.dtype)
            value = self.f.read(f"load <{count} x {element}>, ptr {pointer}, align 1")
            if count < lanes:
                value = self.f.splat(value, element, lanes)
            if term.dtype == torch.bool:
                value = self.f.value(f"trunc <{lanes} x i8> {value} to <{lanes} x i1>")
            self._loaded[pointer, lanes] = value
        return self._loaded[pointer, lanes]

    def _store(
        self, place: Expr, index: Index, value: str, lanes: int, mask: str | None = None
    ) -> None:
        pointer, kind = self._address(place, index)[0], f"<{lanes} x {_stored(place.dtype)}>"
        if place.dtype == torch.bool:
            value = self.f.value(f"zext <{lanes} x i1> {value} to {kind}")
        if mask:
            self.f.do(
                f"call void @llvm.masked.store({kind} {value}, ptr align 1 {pointer}, {mask})"
            )
        else:
            self.f.do(f"store {kind} {value}, ptr {pointer}, align 1")


def _even(size: int, most: int) -> int:
    """The size of the fewest equal pieces of at most `most` that cover `size`."""
    return math.ceil(size / math.ceil(size / most))


def _stored(dtype: torch.dtype) -> str:
    return "i8" if dtype == torch.bool else scalar(dtype)


def _transpose(f: Function, work: Transposition, pointer: Pointers, lanes: int) -> None:
    target, source = work
    (rows, columns), size = source.shape, source.itemsize
    with f.loop(rows, lanes) as row, f.loop(columns, lanes) as column:
        down, across = source.stride(0) * size, target.stride(1) * size
        read = f.offset(f.offset(pointer(source), row, down), column, size)
        written = f.offset(f.offset(pointer(target), column, across), row, size)
        last = f.value(f"sub i64 {rows - 1}, {row}")
        arguments = f"ptr {written}, i64 {across}, ptr {read}, i64 {down}, i64 {last}"
        f.do(f"call void @transpose{size}({arguments})")
    f.declarations.add(_tile_transposer(size, lanes))


def _tile_transposer(size: int, lanes: int) -> str:
    """A function that transposes a square of elements of `size` bytes, and reads no row beyond
    `last`. Riffling the rows together like cards does so, when done log2(lanes) times."""
    parameters = "ptr %target, i64 %across, ptr %source, i64 %down, i64 %last"
    f = Function(f"internal void @transpose{size}({parameters})")
    kind, half, rows = f"<{lanes} x i{8 * size}>", lanes // 2, []
    for n in range(lanes):
        row = f.value(f"call i64 @llvm.smin(i64 {n}, i64 %last)")
        pointer = f.offset("%source", f.value(f"mul i64 {row}, %down"))
        rows.append(f.read(f"load {kind}, ptr {pointer}, align 1"))
    riffles = [[s + n // 2 + n % 2 * lanes for n in range(lanes)] for s in (0, half)]
    for _ in range(half.bit_length()):
        rows = [
            f.value(f"shufflevector {kind} {a}, {kind} {b}, {numbers(riffle)}")
            for a, b in zip(rows[:half], rows[half:], strict=True)
            for riffle in riffles
        ]
    for n, row in enumerate(rows):
        pointer = f.offset("%target", f.value(f"mul i64 {n}, %across"))
        f.do(f"store {kind} {row}, ptr {pointer}, align 1")
    return str(f)
