"""A Lightning callback that takes a `Reading` from a training step as it happens."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import lightning as L
from torch import Tensor, nn
from torch.optim import Optimizer

from nnfit.diagnostics.activations import Seen, watching
from nnfit.diagnostics.readings import read
from nnfit.record import Reading


class Recorder(L.Callback):
    """Hooks are on only during the steps that `is_due` picks, and only read what passes."""

    def __init__(self) -> None:
        self._hooks = ExitStack()
        self._seen: dict[str, Seen] | None = None
        self._before: dict[str, Tensor] = {}
        self._parameters: dict[str, Tensor] = {}

    def is_due(self, trainer: L.Trainer) -> bool:
        raise NotImplementedError

    def network(self, module: L.LightningModule) -> nn.Module:
        return module

    def on_train_batch_start(self, trainer: L.Trainer, module: L.LightningModule, *_: Any) -> None:
        self._seen, self._before = None, {}
        if self.is_due(trainer):
            self._seen = self._hooks.enter_context(watching(self.network(module)))

    def on_before_backward(self, *_: Any) -> None:
        self._hooks.close()  # an optimizer such as L-BFGS runs the network again within a step

    def on_before_optimizer_step(
        self, _: L.Trainer, module: L.LightningModule, __: Optimizer
    ) -> None:
        if self._seen is not None and not self._before:
            named = self.network(module).named_parameters()
            self._parameters = {name: p for name, p in named if p.grad is not None}
            self._before = self._copies(lambda p: p)
            self._gradients = self._copies(lambda p: p.grad.to_dense())

    def on_exception(self, *_: Any) -> None:
        self._hooks.close()

    def take(self, module: L.LightningModule, histograms: bool) -> Reading:
        """Call once the batch has ended. The reading is empty if the step was not watched."""
        self._hooks.close()
        if self._seen is None or not self._before:
            return Reading({})
        seen = {name: Seen(*(part[None] for part in call)) for name, call in self._seen.items()}
        after = {name: p.detach()[None] for name, p in self._parameters.items()}
        return read(self.network(module), seen, self._gradients, self._before, after, histograms)[0]

    def _copies(self, pick: Callable[[Any], Tensor]) -> dict[str, Tensor]:
        return {name: pick(p).detach().clone()[None] for name, p in self._parameters.items()}
