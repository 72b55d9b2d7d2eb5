"""One network's fit on the standard engine, steered by a callback that keeps the logbook.

A step here is a place in the schedule: epoch * steps_per_epoch + batches. The user's flags may
skip batches or end the fit early. A network that has ended is, at every later step, as it was left.
"""

from datetime import timedelta
from functools import partial
from typing import Any

import lightning as L
import msgspec
import numpy as np
import torch
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar, Timer
from lightning.pytorch.loggers.logger import DummyLogger
from torch import Tensor, nn
from torch.func import functional_call

from nnfit.callbacks.recorder import Recorder
from nnfit.choices import is_code
from nnfit.data.dataset import in_batches
from nnfit.datamodule import FoldDataModule
from nnfit.engines.logbook import Weights
from nnfit.engines.progress import Look, Progress, State
from nnfit.engines.session import THREADS_FROM, Pause, Session, new_trainer, threads
from nnfit.errors import UserError
from nnfit.module import FitModule
from nnfit.networks.build import lay_out_
from nnfit.optim.optimizers import torch_optimizer
from nnfit.optim.rules import RULES
from nnfit.optim.schedules import torch_scheduler

# Callbacks that only show or store a fit, by the flag that they need. They follow one network.
DISPLAYS = {
    "enable_checkpointing": Checkpoint,
    "enable_progress_bar": ProgressBar,
    "enable_model_summary": ModelSummary,
}


class MemberFit(Recorder):
    """Trains the ensemble's member `index` from where `progress` has it to the step `until`."""

    module_class, data_class = FitModule, FoldDataModule

    def __init__(
        self, progress: Progress, index: int, until: int, session: Session, local_rank: int = 0
    ) -> None:
        super().__init__()
        self.progress, self.index, self.until, self.session = progress, index, until, session
        self.book, self.ensemble = progress.book, progress.book.ensemble
        self.fold, self.seed = self.ensemble.members[index]
        self.is_watched = index == len(self.ensemble.members) - 1
        self.step = self.looked_at = progress.step(index)
        self.saved = progress.states[index] if self.step else None
        self.others_share = progress.share - self._share()
        kind = self.ensemble.hardware.accelerator
        self.device = torch.device(kind, local_rank) if kind == "cuda" else torch.device(kind)

    def run(self) -> None:
        """Train as a script would: seed, build the network, and fit it."""
        ensemble = self.ensemble
        is_light = (
            ensemble.spec.inputs.is_light
            and ensemble.step_seconds / len(ensemble.members) < THREADS_FROM
        )
        with threads(1 if is_light else torch.get_num_threads()), torch.random.fork_rng([]):
            torch.manual_seed(self.seed)
            self.module = self._new_module(ensemble.build(self.fold).to(self.device))
            if self.saved:
                self.module.network.load_state_dict(self.saved["network"])
            shape = ensemble.batch_size, self.seed, ensemble.steps_per_epoch
            data = self.data_class(self.fold, *shape, ensemble.dtype, self.device)
            data.start = self.step
            self.trainer = new_trainer(ensemble.hardware, **self.trainer_options())
            self._set_position()
            self.trainer.fit(self.module, datamodule=data)
        if not self.step:
            raise UserError("The trainer.* settings leave no batch to train on.")
        self.progress.states[self.index] = {"step": ensemble.steps}

    def trainer_options(self) -> dict[str, Any]:
        """The recipe's settings for the Trainer, and those of the user's that suit this member."""
        ensemble, options = self.ensemble, self.session.trainer_options()
        self.is_monitored = bool(options)
        self.module.logs_every_epoch = self.is_monitored or is_code(ensemble.recipe.schedule)
        callbacks = options.pop("callbacks", [])
        if not self.is_watched:
            callbacks = [c for c in callbacks if not isinstance(c, tuple(DISPLAYS.values()))]
            options = {k: v for k, v in options.items() if k not in ("profiler", *DISPLAYS)}
            options["logger"] = DummyLogger() if options.get("logger") else False
        if options.get("max_time"):  # which is for the whole ensemble
            seconds = Timer(options["max_time"]).time_remaining() or 0
            options["max_time"] = timedelta(seconds=seconds / len(ensemble.members))
        return {
            "max_epochs": ensemble.recipe.max_epochs,
            "precision": "bf16-mixed" if ensemble.hardware.bf16 else "32-true",
            "gradient_clip_val": ensemble.recipe.gradient_clip_val,
            # The logbook scores the held-out rows at its points. Every epoch is for callbacks.
            "limit_val_batches": None if self.is_monitored and len(self.fold.val) else 0,
            "num_sanity_val_steps": 0,
            "min_epochs": 0,
            "min_steps": 1,  # however short max_time is
            "callbacks": [*callbacks, self],
            **{
                flag: any(isinstance(c, kind) for c in callbacks) for flag, kind in DISPLAYS.items()
            },
            **options,
        }

    def _new_module(self, network: nn.Module) -> FitModule:
        ensemble, recipe = self.ensemble, self.ensemble.recipe
        if recipe.optimizer.name in RULES:  # others, such as L-BFGS, may view a gradient as flat
            lay_out_(network, recipe.architecture, ensemble.spec)
        schedule: Any = recipe.schedule
        if is_code(schedule):
            length: dict[str, Any] = {"epochs": recipe.max_epochs, "steps": ensemble.steps}
            schedule = partial(torch_scheduler, schedule=schedule, **length)
        optimizer = partial(torch_optimizer, settings=recipe.optimizer)
        module = self.module_class(network, ensemble.objective, optimizer, schedule=schedule)
        if recipe.optimizer.name == "lbfgs" and recipe.optimizer.weight_decay:  # it has none
            module.penalties.append(partial(_decay, network, recipe.optimizer.weight_decay))
        return module

    # Resuming. Lightning's own checkpoints skip the rest of an epoch that was cut short.

    def _set_position(self) -> None:
        epoch, batches = divmod(self.step, self.ensemble.steps_per_epoch)
        updates = self.saved["global_step"] if self.saved else 0
        loop = self.trainer.fit_loop.epoch_loop
        self.trainer.fit_loop.epoch_progress.increment_by(epoch)
        loop.automatic_optimization.optim_progress.optimizer.step.increment_by(updates)
        loop.batch_progress.increment_by(batches)
        loop.restarting, loop._batches_that_stepped = bool(batches), updates
        self.updates = updates

    def on_fit_start(self, trainer: L.Trainer, _: L.LightningModule) -> None:
        states = self.saved["callbacks"] if self.saved else {}
        for callback in self._callbacks():
            if state := states.get(callback.state_key):
                callback.load_state_dict(state)

    def on_train_start(self, trainer: L.Trainer, _: L.LightningModule) -> None:
        self.session.hold_sigterm()
        self._train_mode()
        # The moving average of the weights, which is what is scored and kept if there is one.
        named = self.module.network.named_parameters() if self.ensemble.recipe.averaging else ()
        self.averaged = {name: weight for name, weight in named if weight.requires_grad}
        start = self.saved["average"] if self.saved else self.averaged
        self.average = {name: w.detach().to(self.device, copy=True) for name, w in start.items()}
        if saved := self.saved:
            [optimizer] = trainer.optimizers
            optimizer.load_state_dict(optimizer.state_dict() | saved["optimizer"])
            for each, state in zip(trainer.lr_scheduler_configs, saved["schedulers"], strict=False):
                each.scheduler.load_state_dict(state)
            if saved["random"].shape == self._random().get_rng_state().shape:  # the same device
                self._random().set_rng_state(saved["random"])
        elif self.is_watched:
            self.book.initial_loss = self._train_loss()

    def progress_state(self) -> State:
        trainer = self.trainer
        self.progress.states[self.index] = {
            "step": self.step,
            "global_step": trainer.global_step,
            "network": self.module.network.state_dict(),
            "average": self.average,
            "optimizer": trainer.optimizers[0].state_dict(),
            "random": self._random().get_rng_state(),
            "callbacks": {each.state_key: each.state_dict() for each in self._callbacks()},
            "schedulers": [each.scheduler.state_dict() for each in trainer.lr_scheduler_configs],
        }
        return self.progress.progress_state()

    def _callbacks(self) -> list[L.Callback]:
        return self.trainer.callbacks  # type: ignore[attr-defined]

    def _random(self) -> Any:
        return torch if self.device.type == "cpu" else torch.get_device_module(self.device)

    # Steering

    def on_train_epoch_start(self, *_: Any) -> None:
        self._between_steps()

    def is_due(self, trainer: L.Trainer) -> bool:
        return self.is_watched and self.ensemble.record and self._step_after() >= self._next_point()

    def on_train_batch_end(self, trainer: L.Trainer, _: Any, outputs: Any, *__: Any) -> None:
        step, diverged = self._step_after(), not outputs["loss"].isfinite()
        if trainer.global_step == self.updates and not diverged:
            return  # gradients are being accumulated
        self.step, self.updates = step, trainer.global_step
        for name, weight in self.averaged.items():
            self.average[name].lerp_(weight.detach(), self.ensemble.averaging_rate(self.updates))
        # The last look waits for the fit's end, when a callback may still change the weights.
        if diverged or self._next_point() <= step < self.ensemble.steps:
            self._look(diverged)
        if self.book.is_over(self.looked_at):
            trainer.should_stop = True
        elif not trainer.is_last_batch:  # an epoch's end is no place to pause: hooks are to come
            self._between_steps()

    def on_train_epoch_end(self, *_: Any) -> None:
        if self.is_monitored and not len(self.fold.val):
            known = {s: loss for s in sorted(self.book.totals) if (loss := self.book.val_loss(s))}
            if known:  # with no held-out rows of its own, it goes by the folds'
                self.module.log("val_loss", np.interp(self.step, [*known], [*known.values()]))

    def on_train_end(self, *_: Any) -> None:
        self._look(diverged=False, is_last=True)

    def is_interrupted(self) -> bool:
        return self.session.interrupted

    def _between_steps(self) -> None:
        """Save if it is time to, and pause at an interruption or at the end of a round."""
        if self.step == self.ensemble.steps or self.trainer.fit_loop.done:
            return  # the fit is ending, and a resumed one would not come to its last look
        self.progress.reached = self.step
        self.session.tick(self, self.others_share + self._share())
        if self.is_interrupted() or self.step >= self.until:
            self.progress_state()
            raise Pause

    def _share(self) -> float:
        return self.step / (len(self.ensemble.members) * self.ensemble.steps)

    def _step_after(self) -> int:
        """The step that the batch under way brings the network to."""
        trainer, per_epoch = self.trainer, self.ensemble.steps_per_epoch
        batches = per_epoch if trainer.is_last_batch else trainer.fit_loop.batch_idx + 1
        return min(trainer.current_epoch * per_epoch + batches, self.ensemble.steps)

    def _next_point(self) -> int:
        """The next of the ensemble's points, or a step that other members have made one."""
        made = [s for s in (self.book.best, self.book.diverged_at) if s and s > self.looked_at]
        return min([self.ensemble.next_point(self.looked_at), *made])

    # Looking

    def _look(self, diverged: bool, is_last: bool = False) -> None:
        """Enter the network as it is at each point that it has passed and, if it has ended, at its
        last step and at every point to come."""
        ensemble, book, step = self.ensemble, self.book, self.step
        if book.is_over(self.looked_at):
            return
        held_out, outputs, watched = None, torch.empty(0), None
        if len(self.fold.val):
            outputs, held_out = self._score(self.fold.val, ensemble.split.held_out)
        if self.is_watched:
            reading = self.take(self.module, ensemble.wants_histograms(step))
            watched = self._train_loss(), msgspec.msgpack.encode(reading)
        is_kept = book.keeps_weights_of(self.fold) and (is_last or book.may_choose(step))
        weights = self._weights() if is_kept else {}
        while not book.is_over(self.looked_at):
            point = self._next_point()
            if (diverged or is_last) and self.looked_at < step < point:
                point = step
            if point > step and not is_last:
                break
            seen = watched if point <= step else None
            look = Look(point, diverged and point == step, held_out, outputs, weights, seen)
            self.progress.enter(self.index, look)
            self.looked_at = point

    @torch.no_grad()
    def outputs(self, rows: Tensor) -> Tensor:
        """The network's outputs for these rows, on the CPU, computed with dropout off."""
        ensemble, fold = self.ensemble, self.fold
        self.module.eval()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=ensemble.hardware.bf16):
            pieces, order = in_batches(fold.dataset.rows.inputs, rows, ensemble.spec.inputs)
            parts = (fold.scaled(piece, ensemble.dtype).to(self.device) for piece in pieces)
            outputs = [functional_call(self.module.network, self.average, x) for x in parts]
        self._train_mode()
        return torch.cat(outputs).to("cpu", ensemble.dtype)[order]

    def _score(self, rows: Tensor, among: Tensor) -> tuple[Tensor, float]:
        """Outputs, and the summed loss, with row weights that average 1 over the rows `among`."""
        outputs, weights = self.outputs(rows), self.fold.dataset.rows.weights
        losses = self.ensemble.objective(outputs, self.fold.targets(rows, self.ensemble.dtype))
        if weights is not None:
            losses = losses * weights[rows] / weights[among].mean()
        return outputs, float(losses.sum())

    def _train_loss(self) -> float:
        sample = self.ensemble.sample()
        return self._score(sample, sample)[1] / len(sample)

    def _weights(self) -> Weights:
        named = (self.module.network.state_dict() | self.average).items()
        return {name: tensor.to("cpu", copy=True) for name, tensor in named}

    def _train_mode(self) -> None:
        """A frozen layer stays in evaluation mode, which also freezes its norm statistics."""
        self.module.train()
        for layer in self.module.network.modules():
            own = list(layer.parameters(recurse=False))
            if own and not any(parameter.requires_grad for parameter in own):
                layer.training = isinstance(layer, nn.RNNBase)  # cuDNN's has no other backward


def _decay(network: nn.Module, weight_decay: float) -> Tensor:
    return weight_decay * torch.stack([p.square().sum() for p in network.parameters()]).sum() / 2
