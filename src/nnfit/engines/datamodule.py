"""One fold's rows as a LightningDataModule."""

from collections.abc import Iterator
from copy import deepcopy

import lightning as L
import torch
from torch import Tensor

from nnfit.data.batches import NO_ROW, mix, shuffled
from nnfit.data.dataset import Store
from nnfit.engines.job import Job, Member
from nnfit.spec import Tabular, Tokens

Batch = tuple[Tensor, Tensor]

SORTED_TOGETHER = 16  # batches of texts that are regrouped by length
DATA_SHARE = 0.5  # of a GPU's free memory


class FoldData(L.LightningDataModule):
    """Batches of (B, ...) inputs and (B, targets) targets, for the steps from `start` on.

    Rows are sliced from tensors. A DataLoader would fetch and collate them one at a time.
    """

    def __init__(self, job: Job, member: Member, start: int, device: torch.device) -> None:
        super().__init__()
        self.job, self.start, self.device = job, start, device
        self.fold, self.seed = member
        self.targets = self.fold.targets(self.fold.train, job.dtype).to(device)
        # A table is scaled once. Images and texts are scaled, and augmented, batch by batch.
        self.scaler, inputs = None, self.fold.dataset.rows.inputs
        if isinstance(job.spec.inputs, Tabular):
            inputs = torch.cat(
                [self.fold.inputs(p, job.dtype) for p in self.fold.train.split(2**16)]
            )
        else:
            self.scaler = deepcopy(self.fold.scaler).to(device).train()
        self.inputs = _resident(inputs, device)
        self.lengths = None
        if isinstance(job.spec.inputs, Tokens):
            self.lengths = self.fold.dataset.rows.inputs[self.fold.train].count_nonzero(dim=1)

    def train_dataloader(self) -> Iterator[Tensor]:
        """Each step's positions among the training rows. The step itself fetches them, because
        Lightning reads ahead, which would draw the next augmentation before a checkpoint."""
        epoch, skip = divmod(self.start, self.job.steps_per_epoch)
        for number in range(epoch, self.job.recipe.max_epochs):
            yield from self._epoch(number)[skip:]
            skip = 0

    def transfer_batch_to_device(self, batch: Tensor, *_: object) -> Tensor:
        return batch

    def fetch(self, positions: Tensor, share: slice | None = None) -> Batch:
        """A batch, or a `share` of its rows, which are then padded as in the whole batch."""
        picked = positions if share is None else positions[share]
        if self.scaler is None:
            return self.inputs[picked].to(self.device), self.targets[picked]
        x = self.inputs[self.fold.train[picked]]
        if self.lengths is not None:
            x = x[:, : max(int(self.lengths[positions].max()), 1)]
        x = self.scaler(x.to(self.device))
        return x.to(self.job.dtype) if x.is_floating_point() else x, self.targets[picked]

    def _epoch(self, epoch: int) -> list[Tensor]:
        rows, steps = len(self.fold.train), self.job.steps_per_epoch
        if steps == 1:
            return [torch.arange(rows)]
        batches = shuffled(rows, [self.seed], epoch, steps, self.job.batch_size)[0].long()
        real = batches != NO_ROW
        sizes = real.sum(dim=1).tolist()
        if self.lengths is None:
            return list(batches[real].split(sizes))
        # Texts of like length share a batch, so that little of it is padding.
        pools = batches[real].split(SORTED_TOGETHER * self.job.batch_size)
        ordered = torch.cat([pool[self.lengths[pool].argsort(stable=True)] for pool in pools])
        grouped = ordered.split(sizes)
        order = torch.randperm(
            steps, generator=torch.Generator().manual_seed(mix(epoch, self.seed))
        )
        return [grouped[index] for index in order.tolist()]


def _resident(inputs: Store, device: torch.device) -> Store:
    """On a GPU if they leave room to train. Otherwise each batch is copied there."""
    if device.type != "cuda" or not isinstance(inputs, Tensor):
        return inputs
    free, _ = torch.cuda.mem_get_info(device)
    return inputs.to(device) if inputs.nbytes <= DATA_SHARE * free else inputs
