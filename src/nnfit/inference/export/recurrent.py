"""Exporting recurrent layers with the length of the text left open.

`torch.export` finds a recurrent layer's output shape by running it step by step, which fixes the
length. So while it traces, a stand-in operator that only states the shape takes the layer's place.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

CELLS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_ARGUMENTS = (
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, "
    "bool bidirectional, bool batch_first"
)


def _shapes(x: Tensor, hx: Tensor | list[Tensor], *more: Any) -> tuple[Tensor, ...]:
    *_, bidirectional, _ = more
    states = hx if isinstance(hx, list) else [hx]
    outputs = x.new_empty(*x.shape[:2], states[0].shape[2] * (1 + bidirectional))
    return outputs, *map(torch.empty_like, states)


def _stand_in(cell: str) -> Any:
    """An operator with the arguments and the results of PyTorch's own."""
    hx, states = ("Tensor[]", "Tensor, Tensor") if cell == "lstm" else ("Tensor", "Tensor")
    schema = f"(Tensor input, {hx} hx, {_ARGUMENTS}) -> (Tensor, {states})"
    torch.library.define(f"nnfit::{cell}", schema)
    torch.library.register_fake(f"nnfit::{cell}", _shapes)
    return getattr(torch.ops.nnfit, cell).default


STAND_INS = {cell: _stand_in(cell) for cell in CELLS}


class StandingIn(TorchFunctionMode):
    """Within it, recurrent layers call the stand-ins."""

    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        for cell, stand_in in STAND_INS.items():
            # A packed sequence, which has other arguments, does not export.
            if func is getattr(torch, cell) and isinstance(args[3], bool):
                return stand_in(*args)
        return func(*args, **kwargs or {})


def restore_(program: ExportedProgram) -> None:
    """Put PyTorch's own operators back, so that the program runs without nnfit."""
    for cell, stand_in in STAND_INS.items():
        for node in program.graph.find_nodes(op="call_function", target=stand_in):
            node.target = getattr(torch.ops.aten, cell).input
