"""Replaying a traced step without a compiler, the way a CUDA graph would.

The graph runs once, and every tensor that it made is kept. From then on its views and whatever
depends only on constants are already there, so a step is just the remaining arithmetic, written
into the same memory.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves

from nnfit.engines.stacked.graphs import Arguments, quick_tanh, trace_stack

aten = torch.ops.aten

# Python's bindings are quicker to call than `torch.ops`, and take the same arguments for these.
_BINDINGS = {
    getattr(aten, name): getattr(torch, name)
    for name in (
        *("add", "sub", "mul", "div", "neg", "sqrt", "exp", "tanh", "sigmoid", "sin", "cos"),
        *("sum", "bmm", "cat", "pow", "addcmul", "maximum", "minimum", "ge", "eq", "sgn", "gather"),
    )
}


class Tiles:
    """A stack's step, replayed on at most `most` members at a time, which take all their steps
    before the next begin."""

    def __init__(self, step: Callable, example: Arguments, most: int) -> None:
        count, self.method = len(example.state[0]), "traced"
        size = math.ceil(count / math.ceil(count / most))
        graphs: dict[int, GraphModule] = {}  # by the number of members, which is less in the last
        self.tiles = []
        for members in (slice(first, first + size) for first in range(0, count, size)):
            tile = example.part(members, steps=0)
            tile = tile._replace(changing=[each.clone() for each in tile.changing])
            if (key := len(tile.state[0])) not in graphs:
                graphs[key] = trace_stack(step, tile.flat)
            self.tiles.append((members, tile.changing, self._bound(graphs[key], tile)))

    def __call__(self, arguments: Arguments) -> None:
        for members, inboxes, replay in self.tiles:
            for values in zip(*arguments.part(members).changing, strict=True):
                for inbox, value in zip(inboxes, values, strict=True):
                    inbox.copy_(value)
                replay()

    def _bound(self, graph: GraphModule, tile: Arguments) -> Callable[[], None]:
        changing = [*tile.state, *tile.changing]
        replay = Replay(graph, tile.flat, changing)
        if not changing[0].is_cuda:
            return replay
        try:
            self.method = "captured in a CUDA graph"
            return replay.captured(changing)
        except RuntimeError as error:
            self.method = f"traced, and could not be captured in a CUDA graph: {error}"
            return replay


class Replay(Interpreter):
    """`graph` bound to `arguments`. It may write to them, and the caller to those in `changing`."""

    def __init__(
        self,
        graph: GraphModule,
        arguments: Sequence[Tensor],
        changing: Sequence[Tensor],
    ) -> None:
        super().__init__(graph, garbage_collect_values=False)
        self.changing = {_memory(tensor) for tensor in changing}
        self.varying = set(self.changing)  # and all that is computed from them
        self.calls: list[Callable[[], object]] = []
        self.run(*arguments)

    def __call__(self) -> None:
        for call in self.calls:
            call()

    def captured(self, changing: Sequence[Tensor]) -> Callable[[], None]:
        """The same calls as one CUDA graph. Raises RuntimeError if one cannot be captured."""
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        before = [tensor.clone() for tensor in changing]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self()  # cuBLAS must have met the stream before a capture; the step is then undone
            for tensor, values in zip(changing, before, strict=True):
                tensor.copy_(values)
        stream.synchronize()
        # The outer context restores the stream, which a failed capture does not.
        with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream):
            self()
        self.cuda_graph = graph
        return lambda: self.cuda_graph.replay()  # `self` owns the memory that the graph uses

    def run_node(self, node: Node) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        op: Any = node.target
        if isinstance(op, OpOverload) and op._schema.is_mutable:
            if _memory(args[0]) in self.changing:  # the update, which must wait for a real step
                self.calls.append(partial(getattr(args[0], op._opname), *args[1:], **kwargs))
                return args[0]
            op = getattr(getattr(aten, op._opname.rstrip("_")), op._overloadname)  # out of place
        result = op(*args, **kwargs)
        read = {_memory(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)}
        made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        if all(_memory(tensor) in read for tensor in made):
            return result
        if read & self.varying:
            self.varying |= set(map(_memory, made))
            self.calls.append(_into(made, op, args, kwargs))
        return result


def _into(buffers: list[Tensor], op: Any, args: tuple, kwargs: dict) -> Callable[[], object]:
    if op is quick_tanh:
        return partial(op, args[0], buffers[0])
    if binding := _BINDINGS.get(op.overloadpacket):
        like = buffers[0]
        if op.overloadpacket in (aten.add, aten.sub, aten.mul, aten.div):
            # A Python number would be made into a tensor again at every call.
            args = tuple(a if isinstance(a, Tensor) else like.new_tensor(a) for a in args)
        return partial(binding, *args, **kwargs, out=like)
    if op is aten.clone.default:
        return partial(buffers[0].copy_, args[0])
    if op is aten.relu.default:
        return partial(torch.clamp_min, args[0], 0, out=buffers[0])
    if op is aten.embedding.default and buffers[0].is_contiguous() and args[1].is_contiguous():
        table, rows = args[:2]
        return partial(torch.index_select, table, 0, rows.view(-1), out=buffers[0].flatten(0, -2))
    if "grad_input" in op.overloadpacket.overloads() and len(buffers) == 1:
        return partial(op.overloadpacket.grad_input, *args, **kwargs, grad_input=buffers[0])

    def compute_and_copy() -> None:
        result = op(*args, **kwargs)
        results = [result] if isinstance(result, Tensor) else [r for r in result if r is not None]
        for buffer, value in zip(buffers, results, strict=True):
            buffer.copy_(value)

    return compute_and_copy


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
