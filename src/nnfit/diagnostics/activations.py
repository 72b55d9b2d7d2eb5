"""Forward hooks on activation layers, and what "saturated" and "dead" mean for each of them."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd


class Responsive(NamedTuple):
    """The inputs between which an activation passes a gradient. Outside them it is flat."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def squashes(self) -> bool:
        return self.high < math.inf


# A squashing function counts as flat below 7% of its steepest slope, a rectifier below about 1%.
RESPONSIVE: dict[type[nn.Module], Responsive] = {
    nn.Tanh: Responsive(-2.0, 2.0),
    nn.Sigmoid: Responsive(-4.0, 4.0),
    nn.ReLU: Responsive(0.0),
    nn.Softplus: Responsive(-4.6),
    nn.GELU: Responsive(-3.0),
    nn.SiLU: Responsive(-6.0),
    nn.Mish: Responsive(-6.0),
    nn.ELU: Responsive(-4.6),
    nn.SELU: Responsive(-4.6),
    nn.LeakyReLU: Responsive(),
    nn.PReLU: Responsive(),
}
# Layers by where they put their units: (B, ..., D), or (B, C, ...).
UNITS_LAST = (nn.Linear, nn.Embedding, nn.RNNBase, nn.LayerNorm, nn.RMSNorm)
UNITS_FIRST = (_ConvNd, _NormBase, nn.GroupNorm)


class Seen(NamedTuple):
    """One call of an activation layer. Units are on the axis after the batch."""

    outputs: Tensor
    low: Tensor  # whether each input lay on the lower flat part
    high: Tensor


class UnitAxis:
    """Tells which axis holds an activation's units, from the kind of layer that ran before it."""

    def __init__(self) -> None:
        self._ndim: int | None = None  # of that layer's output, if it has its units last

    def follow(self, layer: nn.Module, stack: ExitStack) -> None:
        if isinstance(layer, UNITS_LAST + UNITS_FIRST):
            stack.enter_context(layer.register_forward_hook(self._passed))

    def of(self, x: Tensor) -> int:
        if x.ndim <= 2 or x.ndim != self._ndim:
            return 1
        # A transpose on the way moves the units, but leaves them innermost in memory.
        return min(reversed(range(1, x.ndim)), key=x.stride)

    def _passed(self, layer: nn.Module, _inputs: object, outputs: Any) -> None:
        y = outputs[0] if isinstance(outputs, tuple) else outputs
        spans_maps = len(getattr(layer, "normalized_shape", ())) > 1
        is_last = isinstance(layer, UNITS_LAST) and not spans_maps
        self._ndim = y.ndim if is_last and isinstance(y, Tensor) else None


def responsive(layer: nn.Module) -> Responsive | None:
    """None for a layer that is not an activation."""
    if isinstance(layer, nn.Hardtanh):
        return Responsive(layer.min_val, layer.max_val)
    if getattr(layer, "is_activation", False):
        return Responsive()
    return next((span for kind, span in RESPONSIVE.items() if isinstance(layer, kind)), None)


def sample(values: Tensor, most: int = 2**16) -> Tensor:
    """The first rows of a large output, about `most` values."""
    values = values.detach()
    values = values[:, None] if values.ndim == 1 else values
    return values[: max(most // math.prod(values.shape[1:]), 4 if values.ndim > 2 else 256)]


@contextmanager
def watching(network: nn.Module) -> Iterator[dict[str, Seen]]:
    """Yields a dict that one forward pass fills, by layer name and in running order.

    A layer's second call is listed as NAME.2. Of a large output, a `sample` is kept.
    """
    seen: dict[str, Seen] = {}
    flat: dict[str, tuple[int, Tensor, Tensor]] = {}
    units = UnitAxis()
    calls: Counter[str] = Counter()

    # The inputs are read before the call, because an in-place activation overwrites them.
    def before(name: str, span: Responsive, _layer: nn.Module, inputs: tuple[Tensor]) -> None:
        axis = units.of(inputs[0])
        x = _units_first(sample(inputs[0]), axis)
        flat[name] = axis, x <= span.low, x >= span.high

    def after(name: str, _layer: nn.Module, _inputs: object, outputs: Tensor) -> None:
        calls[name] += 1
        label = name if calls[name] == 1 else f"{name}.{calls[name]}"
        axis, low, high = flat[name]
        y = _units_first(sample(outputs), axis)
        seen[label] = Seen(y.to(torch.float32, copy=True), low, high)

    with ExitStack() as stack:
        for name, layer in network.named_modules():
            units.follow(layer, stack)
            if (span := responsive(layer)) is not None:
                stack.enter_context(layer.register_forward_pre_hook(partial(before, name, span)))
                stack.enter_context(layer.register_forward_hook(partial(after, name)))
        yield seen


def _units_first(values: Tensor, axis: int) -> Tensor:
    return values if axis == 1 else values.movedim(axis, 1)


def squashes(network: nn.Module, label: str) -> bool:
    """Whether the layer that `watching` lists as `label` is bounded on both sides."""
    layers = dict(network.named_modules())
    span = responsive(layers[label if label in layers else label.rpartition(".")[0]])
    return span is not None and span.squashes


def statistics(seen: Seen, squashing: bool) -> dict[str, Tensor]:
    """Of K networks at once: (K, B, units, ...) -> (K,) each.

    Saturated: the share of outputs on a flat end of a squashing function. A rectifier's zeros are
    its normal work, so it has none. Dead: the share of units that every row leaves on the same flat
    part, so that they are constant and learn nothing.
    """
    values = seen.outputs.flatten(1)
    low, high = (side.transpose(1, 2).flatten(2) for side in (seen.low, seen.high))  # (K, units, n)
    return {
        "mean": values.mean(dim=1),
        "std": values.std(dim=1, correction=0),
        "saturated": (low | high).float().mean(dim=(1, 2)) * squashing,
        "dead": (low.all(dim=2) | high.all(dim=2)).float().mean(dim=1),
    }
