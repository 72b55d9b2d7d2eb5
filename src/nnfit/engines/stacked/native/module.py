"""A whole step as an LLVM module, with the loop that runs it for many members and steps.

The module has one function, `run(workspace, arguments, members, steps)`, and the number
`workspace_bytes`. For each argument, `arguments` holds three 64-bit numbers: its address, and its
strides in bytes from member to member and from step to step.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nnfit.engines.stacked.graphs import Arguments, trace
from nnfit.engines.stacked.native import loops
from nnfit.engines.stacked.native.ir import Function
from nnfit.engines.stacked.native.lowering import decompositions, lower
from nnfit.engines.stacked.native.program import Buffer, Processor, Program

ALIGNMENT = 64  # bytes, of a cache line and of the widest vector
PARAMETERS = "ptr %workspace, ptr %arguments"


def module_for(step: Callable, example: Arguments, processor: Processor) -> str:
    """`step` takes one member's `example`, and returns its new state and its results."""
    graph = trace(step, example.flat, decompositions())
    program = Program(processor)
    places = example.like([program.allocate(t.shape, t.dtype, varies=True) for t in example.flat])
    for tensor in (*places.own, *places.shared):
        program.buffers[tensor.data_ptr()].varies = False
    for table in places.shared:
        program.buffers[table.data_ptr()].is_shared = True
    lower(graph, program, places)
    return str(_Module(program, places))


class _Module:
    def __init__(self, program: Program, arguments: Arguments) -> None:
        self.program, self.arguments = program, arguments
        self.numbers = {self._buffer(tensor): n for n, tensor in enumerate(arguments.flat)}
        self.constants: dict[Buffer, str] = {}
        self.offsets, self.size = self._laid_out()

    def __str__(self) -> str:
        functions = [self._nests("setup"), self._nests("step"), self._run()]
        declarations = sorted({line for f in functions for line in f.declarations})
        constants = [_constant(name, buffer.memory) for buffer, name in self.constants.items()]
        size = f"@workspace_bytes = constant i64 {self.size}"
        return "\n".join([size, *constants, *declarations, *map(str, functions)])

    def _laid_out(self) -> tuple[dict[Buffer, int], int]:
        """Each buffer's place in the workspace. A step's passing values take over the memory of
        those that are done with, which is still in the cache."""
        lasting = [*self.arguments.flat, *(t for nest in self.program.setup for t in nest.tensors)]
        step = [list(map(self._buffer, nest.tensors)) for nest in self.program.step]
        uses = [list(map(self._buffer, lasting)), *step, list(map(self._buffer, lasting))]
        last = {buffer: n for n, buffers in enumerate(uses) for buffer in buffers}
        offsets: dict[Buffer, int] = {}
        free: dict[tuple[int, torch.dtype], list[int]] = defaultdict(list)
        size = 0
        for n, buffers in enumerate(uses):
            own = [each for each in dict.fromkeys(buffers) if not each.is_constant]
            for buffer in [each for each in own if each not in offsets]:
                if alike := free[len(buffer.memory), buffer.memory.dtype]:
                    offsets[buffer] = alike.pop()
                else:
                    offsets[buffer] = size
                    size += math.ceil(buffer.memory.nbytes / ALIGNMENT) * ALIGNMENT
            for buffer in [each for each in own if last[each] == n]:
                free[len(buffer.memory), buffer.memory.dtype].append(offsets[buffer])
        return offsets, size

    def _nests(self, name: str) -> Function:
        f = Function(f"internal void @{name}({PARAMETERS})")
        for nest in getattr(self.program, name):
            loops.write(f, nest, lambda tensor: self._pointer(f, tensor), self.program.processor)
        return f

    def _run(self) -> Function:
        f = Function(f"void @run({PARAMETERS}, i64 %members, i64 %steps)")
        state, own, _, changing, results = self.arguments

        def copy(tensors: Sequence[Tensor], *counters: str | int, back: bool = False) -> None:
            for tensor in tensors:
                number = self.numbers[self._buffer(tensor)]
                outside, inside = _field(f, number, 0), self._pointer(f, tensor)
                for n, counter in enumerate(counters, start=1):
                    outside = f.offset(
                        outside, f.value(f"mul i64 {counter}, {_field(f, number, n)}")
                    )
                target, source = (outside, inside) if back else (inside, outside)
                size = tensor.numel() * tensor.itemsize
                f.do(f"call void @llvm.memcpy(ptr {target}, ptr {source}, i64 {size}, i1 false)")

        with f.loop("%members") as member:
            copy([*state, *own], member)
            f.do(f"call void @setup({PARAMETERS})")
            with f.loop("%steps") as step:
                copy(changing, member, step)
                f.do(f"call void @step({PARAMETERS})")
                copy(results, member, step, back=True)
            copy(state, member, back=True)
        return f

    def _pointer(self, f: Function, tensor: Tensor) -> str:
        buffer, offset = self._buffer(tensor), int(tensor.storage_offset()) * tensor.itemsize
        if buffer.is_constant:
            return f.offset(self.constants.setdefault(buffer, f"@c{len(self.constants)}"), offset)
        if buffer.is_shared:
            return f.offset(_field(f, self.numbers[buffer], 0), offset)
        return f.offset("%workspace", self.offsets[buffer] + offset)

    def _buffer(self, tensor: Tensor) -> Buffer:
        return self.program.buffers[tensor.untyped_storage().data_ptr()]


def _field(f: Function, argument: int, number: int) -> str:
    pointer = f.offset("%arguments", 3 * argument + number, 8)
    return f.value(f"load {'i64' if number else 'ptr'}, ptr {pointer}")


def _constant(name: str, values: Tensor) -> str:
    escaped = "\\" + values.view(torch.uint8).numpy().tobytes().hex("\\")
    return f'{name} = private constant [{values.nbytes} x i8] c"{escaped}", align {ALIGNMENT}'
