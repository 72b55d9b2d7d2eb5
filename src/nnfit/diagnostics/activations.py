"""Watching a network's activations, and what "saturated" and "dead" mean for each of them."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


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
# The same activations as functions, by the name that torch, torch.nn.functional and Tensor share.
FUNCTIONS = {kind.__name__.lower(): span for kind, span in RESPONSIVE.items()}
FUNCTIONS["leaky_relu"] = FUNCTIONS.pop("leakyrelu")
WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
# Layers by where they put their units: (B, ..., D), or (B, C, ...).
UNITS_LAST = (nn.Linear, nn.Embedding, nn.RNNBase, nn.LayerNorm, nn.RMSNorm)
UNITS_FIRST = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    *(*BATCH_NORMS, nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d, nn.GroupNorm),
)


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
    """Where `layer` passes a gradient, or None if it is not an activation."""
    if isinstance(layer, nn.Hardtanh):
        return Responsive(layer.min_val, layer.max_val)
    unknown = Responsive() if getattr(layer, "is_activation", False) else None
    return next((span for kind, span in RESPONSIVE.items() if isinstance(layer, kind)), unknown)


def sample(values: Tensor, most: int = 2**16) -> Tensor:
    """The first rows of a large output, about `most` values."""
    values = values.detach()
    values = values[:, None] if values.ndim == 1 else values
    return values[: max(most // math.prod(values.shape[1:]), 4 if values.ndim > 2 else 256)]


class Watcher(TorchFunctionMode):
    """What one forward pass shows of a network. Use it through `following`.

    `seen` lists the activations in running order. A layer goes by its name, and its second call by
    NAME.2. A function goes by the layer that it follows, as in NAME.relu, and counts only if
    another layer follows it: a sigmoid on the output saturates by being right.
    """

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[str, Seen] = {}
        self.columns: Tensor | None = None  # (n, D): what the first weighted layer was given
        self._layers: list[str] = []  # the weighted ones that have run
        self._direct = 0  # those that were given the output of the one before, untouched
        self._output: tuple[Tensor, int] | None = None
        self._pending: list[tuple[str, Seen]] = []  # functions that no layer has followed yet
        self._open: list[tuple[int, Tensor, Tensor] | None] = []  # activation layers under way
        self._calls: Counter[str] = Counter()
        self._units = UnitAxis()

    @property
    def linear_layers(self) -> int:
        """How many weighted layers ran, if nothing at all lay between them."""
        return len(self._layers) if self._direct == len(self._layers) - 1 else 0

    @contextmanager
    def following(self, network: nn.Module) -> Iterator[Watcher]:
        with ExitStack() as stack:
            for name, layer in network.named_modules():
                self._units.follow(layer, stack)
                if isinstance(layer, WEIGHTED):
                    stack.enter_context(layer.register_forward_hook(partial(self._weighed, name)))
                elif (span := responsive(layer)) is not None:
                    stack.enter_context(layer.register_forward_pre_hook(partial(self._enter, span)))
                    stack.enter_context(layer.register_forward_hook(partial(self._leave, name)))
            stack.callback(setattr, self, "_output", None)
            with self:
                yield self

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = "" if torch.compiler.is_compiling() else getattr(func, "__name__", "").rstrip("_")
        if name not in FUNCTIONS or self._open or not (self._layers and args and args[0].ndim > 1):
            return func(*args, **kwargs or {})
        flat = self._flat(FUNCTIONS[name], args[0])
        outputs = func(*args, **kwargs or {})
        self._pending.append((f"{self._layers[-1]}.{name}", _seen(outputs, *flat)))
        return outputs

    def _enter(self, span: Responsive, _layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        has_rows = inputs and inputs[0].ndim  # a gate's one number has no statistics
        self._open.append(self._flat(span, inputs[0]) if has_rows else None)

    def _leave(self, name: str, _layer: nn.Module, _inputs: object, outputs: Tensor) -> None:
        if flat := self._open.pop():
            self._list(name, _seen(outputs, *flat))

    def _flat(self, span: Responsive, x: Tensor) -> tuple[int, Tensor, Tensor]:
        """The units' axis, and which inputs lie on each flat part. This is read before the call,
        because an in-place activation overwrites them."""
        axis = self._units.of(x)
        x = sample(x).movedim(axis, 1)
        return axis, x <= span.low, x >= span.high

    def _list(self, name: str, call: Seen) -> None:
        self._calls[name] += 1
        self.seen[name if self._calls[name] == 1 else f"{name}.{self._calls[name]}"] = call

    def _weighed(self, name: str, layer: nn.Module, inputs: tuple[Tensor, ...], y: Tensor) -> None:
        if not inputs or torch.compiler.is_compiling():
            return
        x = inputs[0]
        if not self._layers and not x.requires_grad:
            columns = x if isinstance(layer, nn.Linear) else x.movedim(1, -1)
            self.columns = columns.reshape(-1, columns.shape[-1])
        # An in-place activation hands on the same tensor, with its version raised.
        if self._output and x is self._output[0] and x._version == self._output[1]:
            self._direct += 1
        self._layers.append(name)
        self._output = y, y._version
        while self._pending:
            self._list(*self._pending.pop(0))


@contextmanager
def watching(network: nn.Module) -> Iterator[dict[str, Seen]]:
    """Yields a dict that one forward pass fills, as `Watcher.seen`. Of a large output, a `sample`
    is kept."""
    with Watcher().following(network) as watcher:
        yield watcher.seen


def _seen(outputs: Tensor, axis: int, low: Tensor, high: Tensor) -> Seen:
    return Seen(sample(outputs).movedim(axis, 1).to(torch.float32, copy=True), low, high)


def squashes(network: nn.Module, label: str) -> bool:
    """Whether the activation that `watching` lists as `label` is bounded on both sides."""
    layers = dict(network.named_modules())
    stem, _, last = label.rpartition(".")
    name = stem if last.isdecimal() and label not in layers else label
    span = responsive(layers[name]) if name in layers else FUNCTIONS[name.rpartition(".")[2]]
    return span is not None and span.squashes


def statistics(seen: Seen, squashing: bool) -> dict[str, Tensor]:
    """An activation's statistics, of K networks at once: (K, B, units, ...) -> (K,) each.

    Saturated: the share of outputs on a flat end of a squashing function. A rectifier's zeros are
    its normal work, so it has none. Dead: the share of units that every row leaves on the same flat
    part, so that they are constant and learn nothing.
    """
    values = seen.outputs.flatten(1)
    # How many of each unit's inputs lie on either part: (K, units). On a CPU, torch takes ten
    # times as long over `std`, and over any sum of booleans.
    rows = 1, *range(3, seen.low.ndim)
    low, high = (side.view(torch.uint8).float().sum(dim=rows) for side in (seen.low, seen.high))
    count = values.shape[1] / low.shape[1]
    return {
        "mean": (mean := values.mean(dim=1)),
        "std": (values - mean[:, None]).square().mean(dim=1).sqrt(),
        "saturated": (low + high).mean(dim=1) / count * squashing,
        "dead": (low.maximum(high) == count).float().mean(dim=1),
    }
