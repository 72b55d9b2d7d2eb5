"""The LightningModule that fits any network. The standard engine trains through it too."""

from collections.abc import Callable, Sequence
from typing import Any

import lightning as L
import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from nnfit.choices import SCHEDULES
from nnfit.errors import UserError
from nnfit.networks import dense
from nnfit.objectives.losses import FOR_CLASSES, FOR_QUANTITIES, Objective
from nnfit.optim.optimizers import DEFAULTS, torch_optimizer
from nnfit.optim.schedules import lr_factors
from nnfit.recipe import Loss
from nnfit.spec import Spec, Tabular, Target

Batch = Sequence[Tensor]  # (x, y), or (x, y, w) with a weight for each row

LOGGED_TOGETHER = 32  # steps. A call of `log` takes half as long as a small network's step
OPTIMIZERS = {name: settings for name, settings in DEFAULTS.items() if not settings.is_marquardt}
OPTIMIZERS["sgd"] = replace(DEFAULTS["sgd"], momentum=0.0)  # plain SGD, as in torch


class FitModule(L.LightningModule):
    """Fits `network` to batches of (x, y), and logs train_loss, val_loss and test_loss.

    `loss` is a name or a function of (outputs, y). `optimizer` is a name or a function of the
    parameters, such as `torch.optim.NAdam`. `schedule` is a name or a function of the optimizer.
    Without `lr`, the optimizer has its own default.

    A checkpoint holds names and no code, so `load_from_checkpoint` must be given again whatever was
    not a name or one of nnfit's dense networks.
    """

    logs_every_epoch = True  # the standard engine spares that where nothing reads train_loss

    def __init__(
        self,
        network: nn.Module | dict[str, Any],
        loss: str | Callable[[Tensor, Tensor], Tensor] = "mse",
        optimizer: str | Callable[..., Optimizer] = "adam",
        lr: float | None = None,
        schedule: str | Callable[[Optimizer], Any] = "constant",
    ) -> None:
        super().__init__()
        self.network = network if isinstance(network, nn.Module) else dense.rebuild(network)
        self.loss, self.optimizer, self.schedule = loss, optimizer, schedule
        # Terms of the training loss that do not depend on the batch.
        penalty = getattr(self.network, "penalty", None)
        self.penalties: list[Callable[[], Tensor]] = [penalty] if callable(penalty) else []
        self._unlogged: list[Tensor] = []
        choices = {"loss": loss, "optimizer": optimizer, "schedule": schedule}
        names = {key: _name(choice) for key, choice in choices.items()}
        self.save_hyperparameters({"network": dense.describe(self.network), "lr": lr, **names})

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self.batch_loss(*batch)
        self._unlogged.append(loss.detach())
        ends_epoch = self.logs_every_epoch and self.trainer.is_last_batch
        if ends_epoch or self.global_step % LOGGED_TOGETHER == 0:
            self._log_mean("train_loss", torch.stack(self._unlogged).mean(), len(self._unlogged))
            self._unlogged.clear()
        return sum((penalty() for penalty in self.penalties), loss)

    def on_train_end(self) -> None:
        self._unlogged.clear()

    def validation_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self._evaluate("val_loss", batch)

    def test_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self._evaluate("test_loss", batch)

    def predict_step(self, batch: Batch | Tensor, batch_idx: int) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def configure_optimizers(self) -> Any:
        optimizer = self._new_optimizer(self._trained())
        for group in optimizer.param_groups:
            group["lr"] *= group.get("lr_scale", 1)
        # Under mixed precision, Lightning refuses to clip for an optimizer that has this set.
        vars(optimizer).pop("_step_supports_amp_scaling", None)
        if self.schedule == "constant":
            return optimizer
        made = self._new_scheduler(optimizer)
        config = made if isinstance(made, dict) else {"scheduler": made}
        return {"optimizer": optimizer, "lr_scheduler": {"monitor": "train_loss"} | config}

    def batch_loss(self, x: Tensor, y: Tensor, w: Tensor | None = None) -> Tensor:
        """The mean loss of a batch, weighted by `w` if it is given."""
        losses = self.row_losses(self(x), y, apart=w is not None)
        return losses.mean() if w is None else (losses * w.flatten()).sum() / w.sum()

    def row_losses(self, outputs: Tensor, y: Tensor, apart: bool = True) -> Tensor:
        """Each row's loss: (B,). Unless `apart`, anything with the same mean will do."""
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        loss = self.loss
        if isinstance(loss, str):
            loss, outputs = _objective(loss, outputs.reshape(len(y), -1))
        if isinstance(loss, Objective):
            if y[0].numel() != (count := len(loss.spec.targets)):
                raise UserError(
                    f"loss={loss.loss.name} takes {count} of y for each row here: a value for each "
                    f"output, or one class number. y has the shape {tuple(y.shape)}."
                )
            return loss(outputs, y.reshape(len(y), count).to(outputs.dtype))
        if y.is_floating_point() and y.numel() == outputs.numel():
            y = y.view_as(outputs)  # (B,) against (B, 1) would broadcast
        if not apart:
            return loss(outputs, y)
        return torch.vmap(loss)(outputs[:, None], y[:, None]).reshape(len(y), -1).mean(dim=1)

    def _evaluate(self, name: str, batch: Batch) -> Tensor:
        loss = self.batch_loss(*batch)
        size = batch[2].sum().item() if len(batch) > 2 else len(batch[1])
        self._log_mean(name, loss, size)
        return loss

    def _log_mean(self, name: str, loss: Tensor, size: Any) -> None:
        self.log(name, loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=size)

    def _trained(self) -> list[Any]:
        """The parameters that learn, in the network's `parameter_groups()` if it has that."""
        if not callable(groups := getattr(self.network, "parameter_groups", None)):
            return [p for p in self.parameters() if p.requires_grad]
        return [g | {"params": [p for p in g["params"] if p.requires_grad]} for g in groups()]

    def _new_optimizer(self, parameters: list[Any]) -> Optimizer:
        rate = {} if self.hparams["lr"] is None else {"lr": self.hparams["lr"]}
        if callable(self.optimizer):
            return self.optimizer(parameters, **rate)
        _check("optimizer", self.optimizer, [*OPTIMIZERS])
        return torch_optimizer(parameters, replace(OPTIMIZERS[self.optimizer], **rate))

    def _new_scheduler(self, optimizer: Optimizer) -> Any:
        if callable(schedule := self.schedule):
            return schedule(optimizer)
        _check("schedule", schedule, [*SCHEDULES])
        total = int(self.trainer.estimated_stepping_batches)

        def factor(_: int) -> float:
            return float(lr_factors(schedule, np.array(self.global_step), total))

        return {"scheduler": LambdaLR(optimizer, factor), "interval": "step"}

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning sets this name dozens of times a step, and `nn.Module` is slow at it."""
        (object if name == "_current_fx_name" else nn.Module).__setattr__(self, name, value)


def _objective(name: str, outputs: Tensor) -> tuple[Objective, Tensor]:
    """The loss of that name for (B, D) outputs, and the outputs as it takes them."""
    _check("loss", name, FOR_QUANTITIES + FOR_CLASSES)
    if name in FOR_QUANTITIES:
        targets = (Target(""),) * outputs.shape[1]
    else:
        if outputs.shape[1] == 1:  # a lone logit is that of class 1 against class 0
            outputs = nn.functional.pad(outputs, (1, 0))
        targets = (Target("", ("",) * outputs.shape[1]),)
    return Objective(Loss(name), Spec(Tabular(0), targets)), outputs


def _name(choice: object) -> str:
    if isinstance(choice, str):
        return choice
    return f"<{getattr(choice, '__name__', type(choice).__name__)}>"


def _check(key: str, name: str, known: Sequence[str]) -> None:
    if name.startswith("<"):
        raise UserError(f"The checkpoint's {key} was {name}. Give load_from_checkpoint {key}=...")
    if name not in known:
        raise UserError(f"{key}={name!r} is not known. Give a callable, or: {', '.join(known)}.")
