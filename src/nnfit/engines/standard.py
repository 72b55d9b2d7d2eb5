"""The standard engine: an ordinary LightningModule, one network at a time. It is the reference."""

from collections.abc import Callable
from typing import Any

import lightning as L
import numpy as np
import torch
from lightning.pytorch.strategies import Strategy
from torch import Tensor, nn

from nnfit.callbacks.recorder import Recorder
from nnfit.data.batches import mix
from nnfit.data.folds import Fold
from nnfit.engines.datamodule import FoldData
from nnfit.engines.logbook import Logbook, Weights
from nnfit.engines.session import THREADS_FROM, Session, new_trainer, threads
from nnfit.optim.rules import torch_optimizer
from nnfit.optim.schedules import lr_factors
from nnfit.spec import Images, Tabular

Saved = dict[str, Any] | None


def fit_standard(
    book: Logbook, session: Session, new_module: Callable[..., "StandardModule"] | None = None
) -> None:
    """Train the job's members one after another, filling its logbook."""
    job, saved = book.job, session.restore()
    if saved:
        book.load_state_dict(saved["book"])
    last = len(job.members) - 1
    is_light = isinstance(job.spec.inputs, Tabular) and job.step_seconds / (last + 1) < THREADS_FROM
    cores = 1 if is_light else torch.get_num_threads()
    with session.holding_signals():
        for index in range(saved["member"] if saved else 0, last + 1):
            if book.diverged_at and index < last:
                continue  # only the watched member goes on, to show what went wrong
            with threads(cores), torch.random.fork_rng(devices=[]):
                with session.running():
                    module = (new_module or StandardModule)(book, index, session, saved)
                    module.fit()
                if session.interrupted or index == last:
                    session.close(module)  # while it still has the generator that it trained with
            saved = None


class PointRecorder(Recorder):
    def is_due(self, trainer: L.Trainer) -> bool:
        module: Any = trainer.lightning_module
        return module.step + 1 == module.point

    def network(self, module: Any) -> nn.Module:
        return module.network


class StandardModule(L.LightningModule):
    def __init__(
        self, book: Logbook, index: int, session: Session, saved: Saved, local_rank: int = 0
    ) -> None:
        super().__init__()
        self.book, self.index, self.session = book, index, session
        self.job = job = book.job
        self.fold, seed = member = job.members[index]
        self.is_watched = index == len(job.members) - 1
        self.recorder = PointRecorder()
        self.step = saved["step"] if saved else 0
        self.point = job.next_point(self.step)
        kind = job.hardware.accelerator
        device = torch.device(kind, local_rank) if kind == "cuda" else torch.device(kind)
        self.data = FoldData(job, member, self.step, device)
        self.network = job.network(seed).to(device)
        # A user's own network may call view(), which needs the plain layout.
        if isinstance(job.spec.inputs, Images) and job.recipe.architecture.name != "custom":
            self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        trainable = [p for p in self.network.parameters() if p.requires_grad]
        self.optimizer = torch_optimizer(trainable, job.recipe.optimizer)
        torch.manual_seed(mix(seed, index))  # for dropout and augmentation
        if saved:
            self.network.load_state_dict(saved["network"])
            self.optimizer.load_state_dict(saved["optimizer"])
            _generator(device).set_state(saved["random"])
        elif self.is_watched:
            book.initial_loss = self._train_loss()
        self._train_mode()

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning sets this name dozens of times a step, and `nn.Module` is slow at it."""
        (object if name == "_current_fx_name" else nn.Module).__setattr__(self, name, value)

    def fit(self) -> None:
        job = self.job
        if not self.book.is_over(self.step):
            new_trainer(
                job.hardware,
                strategy=self.strategy(),
                precision="bf16-mixed" if job.hardware.bf16 else "32-true",
                callbacks=[self.recorder] if job.record and self.is_watched else [],
            ).fit(self, datamodule=self.data)

    def strategy(self) -> Strategy | str:
        return "auto"

    def configure_gradient_clipping(self, *_: Any, **__: Any) -> None:
        """The Trainer's own clipping refuses a fused optimizer under mixed precision."""
        if limit := self.job.recipe.gradient_clip_val:
            nn.utils.clip_grad_norm_(self.network.parameters(), limit)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def on_train_batch_start(self, *_: Any) -> None:
        recipe = self.job.recipe
        factor = lr_factors(recipe.schedule, np.array(self.step), self.job.steps)
        self.optimizer.param_groups[0]["lr"] = recipe.optimizer.lr * float(factor)

    def training_step(self, positions: Tensor, batch_idx: int) -> Tensor:
        loss = self.batch_loss(positions)
        optimizer = self.job.recipe.optimizer
        if optimizer.name == "lbfgs" and optimizer.weight_decay:  # it has none of its own
            size = sum(p.square().sum() for p in self.network.parameters())
            return loss + optimizer.weight_decay * size / 2
        return loss

    def on_train_batch_end(self, outputs: Any, *_: Any) -> None:
        self.step += 1
        if not outputs["loss"].isfinite():
            self.book.diverge(self.step)
        if self.step in (self.point, self.book.diverged_at):
            self._look()
            self.point = self.job.next_point(self.step)
        self.session.tick(self, (self.index + self.step / self.job.steps) / len(self.job.members))
        if self.is_interrupted() or self.book.is_over(self.step):
            self.trainer.should_stop = True

    def batch_loss(self, positions: Tensor) -> Tensor:
        return self.row_losses(*self.data.fetch(positions)).mean()

    def row_losses(self, x: Tensor, y: Tensor) -> Tensor:
        return self.job.objective(self.network(x).to(y.dtype), y)

    def is_interrupted(self) -> bool:
        return self.session.interrupted

    @torch.no_grad()
    def outputs(self, fold: Fold, rows: Tensor) -> Tensor:
        """On the CPU, computed with dropout off."""
        job, device = self.job, self.data.device
        self.network.eval()
        with torch.autocast(device.type, torch.bfloat16, enabled=job.hardware.bf16):
            parts = (fold.inputs(part, job.dtype).to(device) for part in fold.batches(rows))
            outputs = torch.cat([self.network(x) for x in parts]).to("cpu", job.dtype)
        self._train_mode()
        return outputs

    def progress_state(self) -> dict[str, Any]:
        return {
            "member": self.index,
            "step": self.step,
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "random": _generator(self.data.device).get_state(),
            "book": self.book.state_dict(),
        }

    def _look(self) -> None:
        book, step = self.book, self.step
        outputs = torch.empty(0)
        if len(self.fold.val):
            outputs, losses = self._score(self.fold, self.fold.val)
            book.add_held_out(step, float(losses.sum()), members=1)
        if self.is_watched:
            reading = self.recorder.take(self, self.job.wants_histograms(step))
            book.add_reading(step, self._train_loss(), reading)
        if book.may_choose(step):
            book.keep(step, self.index, outputs, self._weights)

    def _weights(self) -> Weights:
        return {name: t.to("cpu", copy=True) for name, t in self.network.state_dict().items()}

    def _train_loss(self) -> float:
        return float(self._score(self.fold, self.job.sample())[1].mean())

    def _score(self, fold: Fold, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Outputs and losses, row by row."""
        outputs = self.outputs(fold, rows)
        return outputs, self.job.objective(outputs, fold.targets(rows, self.job.dtype))

    def _train_mode(self) -> None:
        """A frozen layer stays in evaluation mode, which also freezes its norm statistics."""
        self.network.train()
        for layer in self.network.modules():
            own = list(layer.parameters(recurse=False))
            if own and not any(parameter.requires_grad for parameter in own):
                layer.training = isinstance(layer, nn.RNNBase)  # cuDNN's has no other backward


def _generator(device: torch.device) -> torch.Generator:
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index]
    return (
        torch.mps._get_default_mps_generator() if device.type == "mps" else torch.default_generator
    )
