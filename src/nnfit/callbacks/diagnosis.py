"""The recorder and the diagnosis, for a Trainer and a network of the user's own."""

import math
from collections.abc import Mapping
from typing import Any

import lightning as L
import msgspec
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from nnfit.callbacks.recorder import Recorder
from nnfit.diagnostics.evidence import Evidence, Scale
from nnfit.diagnostics.findings import diagnose
from nnfit.diagnostics.remedies import IN_WORDS
from nnfit.diagnostics.wiring import Wiring
from nnfit.record import Finding, History, Reading

HISTOGRAMS_EVERY = 4  # readings


class Notes(msgspec.Struct):
    """All that a checkpoint needs to keep."""

    readings: dict[int, Reading] = {}
    initial_loss: float = math.nan
    steps_per_epoch: int | None = None
    scale: Scale | None = None
    linear_layers: int = 0


class Diagnosis(Recorder):
    """Says why a network is not learning: `Trainer(callbacks=[nnfit.Diagnosis()])`.

    `monitor` names the logged validation loss. By default it is the first metric with both "val"
    and "loss" in its name. After `fit`, see `findings` and `history`.
    """

    def __init__(self, monitor: str | None = None, verbose: bool = True) -> None:
        super().__init__()
        self.monitor, self.verbose = monitor, verbose
        self.findings: list[Finding] = []
        self._notes = Notes()
        self._wiring: Wiring | None = None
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
        self._hooks.close()  # a batch that the module skipped has had no end
        super().on_train_batch_start(trainer, module)
        self._started_at, self._backward_loss = trainer.global_step, None
        self._wiring = Wiring() if self.is_due(trainer) else None
        if self._wiring:
            self._hooks.enter_context(self._wiring.following(module))

    def on_before_backward(self, *arguments: Any) -> None:
        super().on_before_backward()
        if self._backward_loss is None:
            self._backward_loss = arguments[-1].detach()

    def on_train_batch_end(
        self, trainer: L.Trainer, module: L.LightningModule, outputs: Any, *_: Any
    ) -> None:
        self._hooks.close()
        self._add_loss(trainer, outputs)
        if self._wiring and trainer.global_step > self._started_at:
            notes = self._notes
            if not notes.readings:
                notes.scale, notes.linear_layers = self._wiring.scale, self._wiring.linear_layers
            reading = self.take(module, histograms=len(notes.readings) % HISTOGRAMS_EVERY == 0)
            self._note(trainer, Reading(self._wiring.scalars | reading.scalars, reading.histograms))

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
        history, notes = self.history, self._notes
        if "loss/train" not in history.curves:
            self.findings, summary = [], "No diagnosis: no training step gave a loss."
        else:
            losses = ((s, r.scalars.get("loss/train", 0)) for s, r in notes.readings.items())
            run = Evidence(
                history,
                diverged_at=next((s for s, loss in losses if not math.isfinite(loss)), None),
                scales=(notes.scale,) if notes.scale else (),
                linear_layers=notes.linear_layers,
            )
            self.findings = [Finding(*fault, overrides=[]) for fault in diagnose(run)]
            summary = "\n".join(map(_in_words, self.findings)) or "Training looks healthy."
        for writer in _writers(trainer):
            writer.add_text("findings", summary, trainer.global_step)
        if self.verbose and trainer.is_global_zero:
            print(summary)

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
        for writer in _writers(trainer):
            for tag, (low, high, *counts) in reading.histograms.items():
                edges = [low + (high - low) * (n + 1) / len(counts) for n in range(len(counts))]
                writer.add_histogram_raw(tag, low, high, sum(counts), 0, 0, edges, counts, step)


def _writers(trainer: L.Trainer) -> list[Any]:
    return [each.experiment for each in trainer.loggers if isinstance(each, TensorBoardLogger)]


def _in_words(finding: Finding) -> str:
    place = f" in {finding.layer}" if finding.layer else ""
    return f"Finding: {finding.kind}{place}\n  {finding.evidence}\n  Try: {IN_WORDS[finding.kind]}"
