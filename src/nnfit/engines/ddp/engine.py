"""The standard engine on several devices, through Lightning's DDP.

Every rank draws the batch that one process would, and takes its share of the rows. Losses, scores
and activations are pooled before anyone reads them, so all ranks keep the same logbook and decide
alike when to stop.
"""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor

from nnfit.data.batches import Batch, mix
from nnfit.datamodule import FoldDataModule
from nnfit.diagnostics.activations import BATCH_NORMS, Seen, sample
from nnfit.engines.ddp import team
from nnfit.engines.logbook import Logbook
from nnfit.engines.member import MemberFit
from nnfit.engines.progress import Progress
from nnfit.engines.session import Session, threads
from nnfit.engines.standard import fit_standard
from nnfit.module import FitModule
from nnfit.record import Reading


def fit_distributed(book: Logbook, session: Session) -> None:
    """`fit_standard`, called on rank 0."""
    cores = max(torch.get_num_threads() // book.ensemble.hardware.devices, 1)
    with team.leading(), threads(cores):
        fit_standard(book, session, _lead)


def _lead(progress: Progress, index: int, until: int, session: Session) -> MemberFit:
    task = progress.for_worker(index), index, until
    order = partial(_follow, task, session.trainer_options, torch.get_num_threads(), Path.cwd())
    team.send(order, progress.book.ensemble.hardware.ranks)
    return RankFit(progress, index, until, session)


def _follow(task: tuple[Progress, int, int], options: Any, cores: int, directory: Path) -> None:
    with suppress(FileNotFoundError):
        os.chdir(directory)  # where the user's code and images that stream from disk are found
    fit = RankFit(*task, Session(trainer_options=options))
    with fit.session.running(fit.ensemble.hardware), threads(cores):
        fit.run()


class RankData(FoldDataModule):
    def fetch(self, positions: Tensor) -> Batch:
        """This rank's rows of the batch, with weights that add up to 1 over all the ranks."""
        # Seeded by the batch, a rank's dropout and augmentation need no place in the checkpoint.
        assert self.trainer
        place = self.trainer.current_epoch * self.steps + self.trainer.fit_loop.batch_idx
        torch.manual_seed(mix(mix(self.training.seed, dist.get_rank()), place + 1))
        share, given = _share(len(positions)), self.training.weights
        weights = torch.ones(len(positions)).to(self.dtype) if given is None else given[positions]
        weights = weights / weights.sum()
        if share.start == share.stop:
            # DDP waits for every rank's gradient, so an idle one runs a row of no weight.
            share, weights = slice(1), weights * 0
        return *self.training.fetch(positions, share)[:2], weights[share]


class RankModule(FitModule):
    is_idle = False  # whether this step's batch has no row for this rank

    def on_fit_start(self) -> None:
        for layer in self.network.modules():
            if isinstance(layer, BATCH_NORMS):
                layer.forward = partial(self._batch_norm, layer)  # type: ignore[method-assign]

    def batch_loss(self, x: Tensor, y: Tensor, w: Tensor | None = None) -> Tensor:
        """In training, the whole batch's loss, so that L-BFGS and every rank see one value."""
        if w is None or not self.training:
            return super().batch_loss(x, y, w)
        self.is_idle = not w.any()
        return Summed.apply((self.row_losses(self(x), y) * w).sum())

    def _total(self, values: Tensor) -> Tensor:
        return Summed.apply(values * (not self.is_idle))

    def _batch_norm(self, layer: Any, x: Tensor) -> Tensor:
        """Normalise by the whole batch's statistics. torch's SyncBatchNorm runs only on GPUs."""
        if not layer.training:
            return type(layer).forward(layer, x)
        values = x.movedim(1, -1).to(torch.promote_types(x.dtype, torch.float32))  # (B, ..., C)
        rows = values.flatten(end_dim=-2)
        count = self._total(torch.tensor(len(rows))).item()
        mean = self._total(rows.sum(dim=0)) / count
        variance = self._total((rows - mean).square().sum(dim=0)) / count
        if layer.running_mean is not None and layer.running_var is not None:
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


class RankFit(MemberFit):
    module_class, data_class = RankModule, RankData

    def __init__(self, progress: Progress, index: int, until: int, session: Session) -> None:
        local_rank = dist.get_rank() % progress.book.ensemble.hardware.devices
        super().__init__(progress, index, until, session, local_rank)

    def trainer_options(self) -> dict[str, Any]:
        is_own = self.ensemble.recipe.architecture.source is not None
        return super().trainer_options() | {"strategy": Joined(find_unused_parameters=is_own)}

    def is_interrupted(self) -> bool:
        if agreed := bool(Summed.apply(torch.tensor(int(self.session.interrupted)))):
            self.session.interrupt()
        return agreed

    def outputs(self, rows: Tensor) -> Tensor:
        mine = rows[_share(len(rows))]
        shares = _gathered(super().outputs(mine) if len(mine) else None)
        return torch.cat([share for share in shares if share is not None])

    def take(self, module: Any, histograms: bool) -> Reading:
        if self.watcher:
            seen = self.watcher.seen
            mine = {name: [part.cpu() for part in call] for name, call in seen.items()}
            shares = _gathered({} if module.is_idle else mine)
            for name in seen:
                parts = zip(*(share[name] for share in shares if name in share), strict=True)
                seen[name] = Seen(*(sample(torch.cat(p)).to(module.device) for p in parts))
        return super().take(module, histograms)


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


def _gathered[T](mine: T) -> list[T]:
    shares = [mine] * dist.get_world_size()
    dist.all_gather_object(shares, mine)
    return shares
