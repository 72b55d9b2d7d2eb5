"""A whole step as an LLVM module, with the loop that runs it for many members and steps.

The module has one function, `run(workspace, arguments, members, steps)`, and the number
`workspace_bytes`. For each argument, `arguments` holds three 64-bit numbers: its address, and its
strides in bytes from member to member and from step to step.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from nnfit.engines.stacked.graphs import Arguments, trace
from nnfit.engines.stacked.native import loops
from nnfit.engines.stacked.native.ir import Count, Function
from nnfit.engines.stacked.native.lowering import decompositions, lower
from nnfit.engines.stacked.native.program import Buffer, Processor, Program

ALIGNMENT = 64  # bytes, of a cache line and of the widest vector
# A tiny step waits on its own results at every turn. So members go in groups, as many as fit the
# first-level cache, and each nest runs for the whole group, which gives the core other work.
GROUP_BYTES, GROUP_MEMBERS = 2**15, 8


def module_for(step: Callable, example: Arguments, processor: Processor) -> str:
    """`step` takes one member's `example`, and returns its new state and its results."""
    graph = trace(step, example.flat, decompositions())
    program = Program(processor)
    places = example.like([program.allocate(t.shape, t.dtype, varies=True) for t in example.flat])
    for tensor in (*places.own, *places.shared):
        program.buffer(tensor).varies = False
    for table in places.shared:
        program.buffer(table).is_shared = True
    lower(graph, program, places)
    return str(_Module(program, places))


class _Module:
    def __init__(self, program: Program, arguments: Arguments) -> None:
        self.program, self.arguments = program, arguments
        self.numbers = {self.program.buffer(tensor): n for n, tensor in enumerate(arguments.flat)}
        self.constants: dict[Buffer, str] = {}
        self.offsets, self.size = self._laid_out()
        self.group = min(max(GROUP_BYTES // self.size, 1), GROUP_MEMBERS)

    def __str__(self) -> str:
        functions = [self._nests("setup"), self._nests("step"), self._run()]
        declarations = sorted({line for f in functions for line in f.declarations})
        constants = [_constant(name, buffer.memory) for buffer, name in self.constants.items()]
        size = f"@workspace_bytes = constant i64 {self.size * self.group}"
        return "\n".join([size, *constants, *declarations, *map(str, functions)])

    def _laid_out(self) -> tuple[dict[Buffer, int], int]:
        """Each buffer's place in the workspace. A step's passing values take over the memory of
        those that are done with, which is still in the cache."""
        lasting = [*self.arguments.flat, *(t for nest in self.program.setup for t in nest.tensors)]
        step = [list(map(self.program.buffer, nest.tensors)) for nest in self.program.step]
        uses = [
            list(map(self.program.buffer, lasting)),
            *step,
            list(map(self.program.buffer, lasting)),
        ]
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
        f = Function(f"internal void @{name}(ptr %workspace, ptr %arguments, i64 %count)")
        for nest in getattr(self.program, name):
            with f.loop("%count" if self.group > 1 else 1) as slot:
                loops.write(f, nest, partial(self._pointer, f, slot), self.program.processor)
        return f

    def _run(self) -> Function:
        f = Function("void @run(ptr %workspace, ptr %arguments, i64 %members, i64 %steps)")
        state, own, _, changing, results = self.arguments
        with f.loop("%members", self.group) as first:
            left = f.value(f"sub i64 %members, {first}")
            count = f.value(f"call i64 @llvm.smin(i64 {left}, i64 {self.group})")
            given = f"ptr %workspace, ptr %arguments, i64 {count}"
            copy = partial(self._copy, f, first, count)
            copy([*state, *own])
            f.do(f"call void @setup({given})")
            with f.loop("%steps") as step:
                copy(changing, step)
                f.do(f"call void @step({given})")
                copy(results, step, outward=True)
            copy(state, outward=True)
        return f

    def _copy(
        self,
        f: Function,
        first: Count,
        count: Count,
        tensors: Sequence[Tensor],
        step: Count = 0,
        outward: bool = False,
    ) -> None:
        """Copy a group's parts of some arguments into its workspaces, or out of them."""
        with f.loop(count if tensors else 1) as slot:
            for tensor in tensors:
                number = self.numbers[self.program.buffer(tensor)]
                outside, inside = _field(f, number, 0), self._pointer(f, slot, tensor)
                for n, counter in ((1, first), (1, slot), (2, step)):
                    outside = f.offset(
                        outside, f.value(f"mul i64 {counter}, {_field(f, number, n)}")
                    )
                target, source = (outside, inside) if outward else (inside, outside)
                size = tensor.numel() * tensor.itemsize
                f.do(f"call void @llvm.memcpy(ptr {target}, ptr {source}, i64 {size}, i1 false)")

    def _pointer(self, f: Function, slot: Count, tensor: Tensor) -> str:
        """To `tensor`, as the member in this slot of the group has it."""
        buffer, offset = self.program.buffer(tensor), int(tensor.storage_offset()) * tensor.itemsize
        if buffer.is_constant:
            return f.offset(self.constants.setdefault(buffer, f"@c{len(self.constants)}"), offset)
        if buffer.is_shared:
            return f.offset(_field(f, self.numbers[buffer], 0), offset)
        return f.offset(f.offset("%workspace", slot, self.size), self.offsets[buffer] + offset)


def _field(f: Function, argument: int, number: int) -> str:
    pointer = f.offset("%arguments", 3 * argument + number, 8)
    return f.value(f"load {'i64' if number else 'ptr'}, ptr {pointer}")


def _constant(name: str, values: Tensor) -> str:
    escaped = "\\" + values.view(torch.uint8).numpy().tobytes().hex("\\")
    return f'{name} = private constant [{values.nbytes} x i8] c"{escaped}", align {ALIGNMENT}'
