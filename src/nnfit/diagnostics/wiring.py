"""What one forward pass shows of a network that nobody has described: how large its inputs are,
whether anything lies between its layers, and the activations that it calls as functions."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nnfit.diagnostics.activations import Seen, UnitAxis, responsive, squashes, statistics, watching
from nnfit.diagnostics.evidence import Scale

WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
# By the function's name, which torch, torch.nn.functional and Tensor share.
STAND_INS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "softplus": nn.Softplus,
    "leaky_relu": nn.LeakyReLU,
}


class Wiring(TorchFunctionMode):
    """A function that follows LAYER is listed as LAYER.relu and so on."""

    def __init__(self) -> None:
        super().__init__()
        self.scale: Scale | None = None
        self.scalars: dict[str, float] = {}
        self._layers: list[str] = []
        self._direct = 0  # layers that were given the output of the one before, untouched
        self._output: tuple[Tensor, int] | None = None
        self._pending: dict[str, float] = {}
        self._inside_module = False
        self._units = UnitAxis()

    @property
    def linear_layers(self) -> int:
        """How many layers ran, if nothing at all lay between them."""
        return len(self._layers) if self._direct == len(self._layers) - 1 else 0

    @contextmanager
    def following(self, network: nn.Module) -> Iterator[None]:
        with ExitStack() as stack:
            for name, layer in network.named_modules():
                self._units.follow(layer, stack)
                if isinstance(layer, WEIGHTED):
                    stack.enter_context(layer.register_forward_hook(partial(self._passed, name)))
                elif responsive(layer) is not None:  # it calls a function, but is watched already
                    stack.enter_context(layer.register_forward_pre_hook(partial(self._mute, True)))
                    stack.enter_context(layer.register_forward_hook(partial(self._mute, False)))
            stack.callback(setattr, self, "_output", None)
            with self:
                yield

    def __torch_function__(
        self, func: Any, _types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not torch.compiler.is_compiling() and self._layers and not self._inside_module:
            name = getattr(func, "__name__", "").rstrip("_")
            if name in STAND_INS and args and args[0].ndim > 1:
                self._measure(f"{self._layers[-1]}.{name}", STAND_INS[name](), args[0])
        return func(*args, **kwargs or {})

    def _measure(self, label: str, layer: nn.Module, x: Tensor) -> None:
        with watching(layer) as seen:
            layer(x.detach().movedim(self._units.of(x), 1))
        values = statistics(Seen(*(part[None] for part in seen[""])), squashes(layer, ""))
        self._pending |= {f"activations/{label}/{key}": float(v) for key, v in values.items()}

    def _mute(self, inside: bool, *_: Any) -> None:
        self._inside_module = inside

    def _passed(self, name: str, layer: nn.Module, inputs: tuple[Tensor, ...], y: Tensor) -> None:
        if not inputs or torch.compiler.is_compiling():
            return
        x = inputs[0]
        if not self._layers and not x.requires_grad:
            columns = x if isinstance(layer, nn.Linear) else x.movedim(1, -1)
            self.scale = Scale.of("inputs", columns.reshape(-1, columns.shape[-1]).float())
        # An in-place activation hands on the same tensor, with its version raised.
        if self._output and x is self._output[0] and x._version == self._output[1]:
            self._direct += 1
        self._layers.append(name)
        self._output = y, y._version
        # Only now is it known to be hidden. A sigmoid on the output saturates by being right.
        self.scalars |= self._pending
        self._pending = {}
