"""Activation and gradient statistics, for a Trainer and a network of the user's own."""

import math
from collections.abc import Mapping
from typing import Any

import lightning as L
import msgspec
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from nnfit.callbacks.recorder import Recorder
from nnfit.diagnostics.evidence import Magnitude
from nnfit.record import History, Reading

HISTOGRAMS_EVERY = 4  # readings


class Notes(msgspec.Struct):
    """All that a checkpoint needs to keep."""

    readings: dict[int, Reading] = {}
    initial_loss: float = math.nan
    steps_per_epoch: int | None = None
    scale: Magnitude | None = None
    linear_layers: int = 0


class ActivationStats(Recorder):
    """Logs each layer's activations, gradients and updates, and the losses, as a network trains.

    They go to the Trainer's loggers, with histograms for TensorBoard, and are kept in `history`.
    `monitor` names the logged validation loss. By default it is the first metric with both "val"
    and "loss" in its name.
    """

    def __init__(self, monitor: str | None = None) -> None:
        super().__init__()
        self.monitor = monitor
        self._notes = Notes()
        self._backward_loss: Tensor | None = None
        self._val_loss: float | None = None
        self._total: Tensor | float = 0.0  # of the batches' losses since the last reading
        self._batches = 0

    @property
    def history(self) -> History:
        notes = self._notes
        per_epoch = notes.steps_per_epoch or self._last_step or 1
        return History.of(notes.readings, per_epoch, notes.initial_loss)

    def is_due(self, trainer: L.Trainer) -> bool:
        # Gaps that grow with the run need no knowledge of its length: a million steps take about
        # a hundred readings.
        last = self._last_step
        return trainer.global_step + 1 >= last + max(min(last, 8), last // 8)

    def on_train_start(self, trainer: L.Trainer, _: L.LightningModule) -> None:
        if trainer.global_step == 0:
            self._notes = Notes()
        self._total, self._batches, self._val_loss = 0.0, 0, None

    def on_train_batch_start(self, trainer: L.Trainer, module: L.LightningModule, *_: Any) -> None:
        super().on_train_batch_start(trainer, module)
        self._started_at, self._backward_loss = trainer.global_step, None

    def on_before_backward(self, *arguments: Any) -> None:
        super().on_before_backward()
        if self._backward_loss is None:
            self._backward_loss = arguments[-1].detach()

    def on_train_batch_end(
        self, trainer: L.Trainer, module: L.LightningModule, outputs: Any, *_: Any
    ) -> None:
        self._hooks.close()
        self._add_loss(trainer, outputs)
        if self.watcher and trainer.global_step > self._started_at:
            notes = self._notes
            if not notes.readings:
                notes.linear_layers = self.watcher.linear_layers
                if (columns := self.watcher.columns) is not None:
                    notes.scale = Magnitude.of("inputs", columns.float())
            reading = self.take(module, histograms=len(notes.readings) % HISTOGRAMS_EVERY == 0)
            self._note(trainer, reading)

    def on_validation_end(self, trainer: L.Trainer, _: L.LightningModule) -> None:
        logged = trainer.callback_metrics
        usual = (key for key in logged if "val" in key.lower() and "loss" in key.lower())
        key = self.monitor or next(usual, "")
        if key in logged and not trainer.sanity_checking:
            self._val_loss = float(logged[key])

    def on_train_epoch_end(self, trainer: L.Trainer, _: L.LightningModule) -> None:
        self._hooks.close()
        if trainer.current_epoch == 0:
            self._notes.steps_per_epoch = trainer.global_step

    def on_train_end(self, trainer: L.Trainer, _: L.LightningModule) -> None:
        if self._batches or (self._val_loss is not None and self._notes.readings):
            self._note(trainer, Reading({}))

    def state_dict(self) -> dict[str, Any]:
        return {"notes": msgspec.msgpack.encode(self._notes)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._notes = msgspec.msgpack.decode(state_dict["notes"], type=Notes)

    @property
    def _last_step(self) -> int:
        return next(reversed(self._notes.readings), 0)

    def _add_loss(self, trainer: L.Trainer, outputs: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        loss = loss if isinstance(loss, Tensor) else self._backward_loss
        if loss is None:
            return
        # Lightning has divided the loss by the number of batches that it accumulates.
        loss = loss.detach().float().mean() * trainer.accumulate_grad_batches
        self._total, self._batches = self._total + loss, self._batches + 1
        if self._started_at == 0:
            self._notes.initial_loss = float(self._total) / self._batches

    def _note(self, trainer: L.Trainer, reading: Reading) -> None:
        step, scalars = trainer.global_step, dict(reading.scalars)
        if self._batches:
            scalars["loss/train"] = float(self._total) / self._batches
        if self._val_loss is not None:
            scalars["loss/val"] = self._val_loss
        self._total, self._batches, self._val_loss = 0.0, 0, None
        self._notes.readings.setdefault(step, Reading({})).scalars.update(scalars)
        # A tag that the module logs itself would get two curves in one.
        ours = {tag: v for tag, v in scalars.items() if tag not in trainer.callback_metrics}
        for logger in trainer.loggers:
            logger.log_metrics(ours, step)
        for writer in writers(trainer):
            for tag, (low, high, *counts) in reading.histograms.items():
                edges = [low + (high - low) * (n + 1) / len(counts) for n in range(len(counts))]
                writer.add_histogram_raw(tag, low, high, sum(counts), 0, 0, edges, counts, step)


def writers(trainer: L.Trainer) -> list[Any]:
    """The SummaryWriters of the Trainer's TensorBoard loggers."""
    return [each.experiment for each in trainer.loggers if isinstance(each, TensorBoardLogger)]
