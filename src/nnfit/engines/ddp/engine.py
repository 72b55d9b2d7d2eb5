"""The standard engine on several devices, through Lightning's DDP.

Every rank draws the batch that one process would, and takes its share of the rows. Losses, scores
and activations are pooled before anyone reads them, so all ranks keep the same logbook and decide
alike when to stop.
"""

import os
import signal
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from nnfit.data.batches import mix
from nnfit.data.folds import Fold
from nnfit.diagnostics.activations import Seen, sample
from nnfit.engines.ddp import team
from nnfit.engines.logbook import Logbook
from nnfit.engines.session import Session, threads
from nnfit.engines.standard import PointRecorder, Saved, StandardModule, fit_standard
from nnfit.record import Reading

T = TypeVar("T")


def fit_distributed(book: Logbook, session: Session) -> None:
    """`fit_standard`, called on rank 0."""
    cores = max(torch.get_num_threads() // book.job.hardware.devices, 1)
    with team.leading(), threads(cores):
        fit_standard(book, session, _lead)


def _lead(book: Logbook, index: int, session: Session, saved: Saved) -> StandardModule:
    copy = replace(book, on_reading=None, outputs={}, weights={})  # enough to decide by
    order = partial(_follow, copy, index, saved, torch.get_num_threads(), Path.cwd())
    team.send(order, book.job.hardware.ranks)
    return RankModule(book, index, session, saved)


def _follow(book: Logbook, index: int, saved: Saved, cores: int, directory: Path) -> None:
    with suppress(FileNotFoundError):
        os.chdir(directory)  # where `model.source` and images that stream from disk are found
    session = Session()
    with session.running(), threads(cores):
        RankModule(book, index, session, saved).fit()


class PooledRecorder(PointRecorder):
    def take(self, module: Any, histograms: bool) -> Reading:
        if self._seen is not None:
            mine = {name: [part.cpu() for part in call] for name, call in self._seen.items()}
            shares = _gathered({} if module.is_idle else mine)
            for name in self._seen:
                parts = zip(*(share[name] for share in shares if name in share), strict=True)
                self._seen[name] = Seen(*(sample(torch.cat(p)).to(module.device) for p in parts))
        return super().take(module, histograms)


class RankModule(StandardModule):
    def __init__(self, book: Logbook, index: int, session: Session, saved: Saved) -> None:
        super().__init__(book, index, session, saved, dist.get_rank() % book.job.hardware.devices)
        self.recorder = PooledRecorder()
        self.is_idle = False  # whether this step's batch has no row for this rank
        for layer in self.network.modules():
            if isinstance(layer, _BatchNorm):
                layer.forward = partial(self._batch_norm, layer)  # type: ignore[method-assign]

    def strategy(self) -> DDPStrategy:
        return Joined(find_unused_parameters=self.job.recipe.architecture.name == "custom")

    def on_train_start(self) -> None:
        # Lightning's handler would take one rank out of the loop and leave the others waiting.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.session.interrupt)

    def on_train_batch_start(self, *_: Any) -> None:
        super().on_train_batch_start()
        # Seeded by the step, a rank's noise needs no place in the checkpoint.
        rank_seed = mix(mix(self.job.seed, self.index), dist.get_rank())
        torch.manual_seed(mix(rank_seed, self.step))

    def batch_loss(self, positions: Tensor) -> Tensor:
        """The whole batch's mean, so that L-BFGS and the check for divergence see one value."""
        share = _share(len(positions))
        self.is_idle = share.start == share.stop
        # DDP waits for every rank's gradient, so an idle one runs a row that counts for nothing.
        x, y = self.data.fetch(positions, slice(1) if self.is_idle else share)
        return self._total(self.row_losses(x, y).sum()) / len(positions)

    def is_interrupted(self) -> bool:
        if agreed := bool(Summed.apply(torch.tensor(int(self.session.interrupted)))):
            self.session.interrupt()
        return agreed

    def outputs(self, fold: Fold, rows: Tensor) -> Tensor:
        mine = rows[_share(len(rows))]
        shares = _gathered(super().outputs(fold, mine) if len(mine) else None)
        return torch.cat([share for share in shares if share is not None])

    def _total(self, values: Tensor) -> Tensor:
        return Summed.apply(values * (not self.is_idle))

    def _batch_norm(self, layer: _BatchNorm, x: Tensor) -> Tensor:
        """By the whole batch's statistics. torch's SyncBatchNorm runs only on GPUs."""
        if not layer.training:
            return type(layer).forward(layer, x)
        values = x.movedim(1, -1).to(self.job.dtype)  # (B, ..., C)
        rows = values.flatten(end_dim=-2)
        count = self._total(torch.tensor(len(rows))).item()
        mean = self._total(rows.sum(dim=0)) / count
        variance = self._total((rows - mean).square().sum(dim=0)) / count
        if layer.running_mean is not None and layer.running_var is not None:
            assert layer.num_batches_tracked is not None
            batches = layer.num_batches_tracked.add_(1)
            rate = 1 / int(batches) if layer.momentum is None else layer.momentum
            layer.running_mean.lerp_(mean.detach(), rate)
            layer.running_var.lerp_(variance.detach() * count / (count - 1), rate)
        values = (values - mean) * (variance + layer.eps).rsqrt()
        if layer.weight is not None:
            values = values * layer.weight
        if layer.bias is not None:
            values = values + layer.bias
        return values.movedim(-1, 1).to(x.dtype)


class Joined(DDPStrategy):
    """DDP among processes that are already running and connected."""

    @property
    def local_rank(self) -> int:
        return dist.get_rank() % self.num_processes

    @property
    def node_rank(self) -> int:
        return dist.get_rank() // self.num_processes

    def barrier(self, *_: Any, **__: Any) -> None:
        Summed.apply(torch.zeros(1))  # torch's barrier takes a GPU if there is one, used or not

    def _configure_launcher(self) -> None:
        """There is nothing to launch."""


class Summed(torch.autograd.Function):
    """The sum over ranks. Gradients are summed too, and DDP's averaging then makes them whole."""

    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, *gradients: Tensor) -> Tensor:
        return Summed.apply(*gradients)


def _share(count: int) -> slice:
    """This rank's stretch of `count` rows. Rank 0's is never the empty one."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    return slice(-(-count * rank // ranks), -(-count * (rank + 1) // ranks))


def _gathered(mine: T) -> list[T]:
    shares = [mine] * dist.get_world_size()
    dist.all_gather_object(shares, mine)
    return shares
