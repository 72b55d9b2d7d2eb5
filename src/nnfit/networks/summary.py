"""A network's layers, output shapes and parameter counts."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nnfit.spec import Images, Inputs, Tabular, Tokens


class Layer(NamedTuple):
    name: str
    kind: str
    shape: tuple[int, ...]  # of one row's output; empty for a layer that only holds parameters
    parameters: int
    trainable: int


def count(parameters: Iterable[Tensor]) -> int:
    return sum(parameter.numel() for parameter in parameters)


def example(inputs: Inputs) -> Tensor:
    """A batch of two rows, as a network takes them."""
    match inputs:
        case Tabular(numbers, categories):
            return torch.zeros(2, numbers + len(categories))
        case Images(channels, height, width):
            return torch.zeros(2, channels, height, width)
    return torch.ones(2, 12 if isinstance(inputs, Tokens) else 2, dtype=torch.long)


def summarize(network: nn.Module, x: Tensor) -> list[Layer]:
    """Every module that has no children or has parameters of its own, as `x` passes through."""
    shapes: dict[str, tuple[int, ...]] = {}

    def note(name: str, _module: nn.Module, _inputs: object, output: object) -> None:
        first = output[0] if isinstance(output, tuple) else output
        shapes[name] = tuple(first.shape[1:]) if isinstance(first, Tensor) else ()

    own = {name: list(layer.parameters(recurse=False)) for name, layer in network.named_modules()}
    layers = {
        name: layer
        for name, layer in network.named_modules()
        if own[name] or not any(True for _ in layer.children())
    }
    with ExitStack() as stack, torch.no_grad():
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_hook(partial(note, name)))
        network.eval()(x)
    return [
        Layer(
            name,
            type(layers[name]).__name__,
            shapes.get(name, ()),
            count(own[name]),
            count(parameter for parameter in own[name] if parameter.requires_grad),
        )
        for name in dict.fromkeys([*shapes, *layers])
    ]
