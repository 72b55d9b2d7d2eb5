"""A Lightning callback that takes a `Reading` from a training step as it happens."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import lightning as L
from torch import Tensor, nn
from torch.optim import Optimizer

from nnfit.diagnostics.activations import Seen, Watcher
from nnfit.diagnostics.readings import read
from nnfit.module import FitModule
from nnfit.record import Reading


class Recorder(L.Callback):
    """Watches the steps that `is_due` picks. Its hooks are on only then, and change nothing."""

    def __init__(self) -> None:
        self._hooks = ExitStack()
        self.watcher: Watcher | None = None  # of the latest batch, if that was watched
        self._before: dict[str, Tensor] = {}
        self._parameters: dict[str, Tensor] = {}

    def is_due(self, trainer: L.Trainer) -> bool:
        raise NotImplementedError

    def network(self, module: L.LightningModule) -> nn.Module:
        return module.network if isinstance(module, FitModule) else module

    def on_train_batch_start(self, trainer: L.Trainer, module: L.LightningModule, *_: Any) -> None:
        self._hooks.close()  # a batch that the module skipped has had no end
        self.watcher, self._before = None, {}
        if self.is_due(trainer):
            self.watcher = self._hooks.enter_context(Watcher().following(self.network(module)))

    def on_before_backward(self, *_: Any) -> None:
        self._hooks.close()  # an optimizer such as L-BFGS runs the network again within a step

    def on_before_optimizer_step(
        self, _: L.Trainer, module: L.LightningModule, __: Optimizer
    ) -> None:
        if self.watcher and not self._before:
            named = self.network(module).named_parameters()
            self._parameters = {name: p for name, p in named if p.grad is not None}
            self._before = self._copies(lambda p: p)
            self._gradients = self._copies(lambda p: p.grad.to_dense())

    def on_exception(self, *_: Any) -> None:
        self._hooks.close()

    def take(self, module: L.LightningModule, histograms: bool) -> Reading:
        """The reading of the batch that has just ended. It is empty if that was not watched."""
        self._hooks.close()
        if self.watcher is None or not self._before:
            return Reading({})
        calls = self.watcher.seen.items()
        seen = {name: Seen(*(part[None] for part in call)) for name, call in calls}
        after = {name: p.detach()[None] for name, p in self._parameters.items()}
        return read(self.network(module), seen, self._gradients, self._before, after, histograms)[0]

    def _copies(self, pick: Callable[[Any], Tensor]) -> dict[str, Tensor]:
        return {name: pick(p).detach().clone()[None] for name, p in self._parameters.items()}
