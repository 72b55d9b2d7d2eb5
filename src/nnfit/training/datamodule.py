"""One fold's rows as a LightningDataModule."""

from collections.abc import Iterator
from copy import deepcopy

import lightning as L
import torch
from torch import Tensor

from nnfit.data.batches import NO_ROW, mix, shuffled
from nnfit.spec import Tabular, Tokens
from nnfit.training.job import Job, Member

Batch = tuple[Tensor, Tensor]

SORTED_TOGETHER = 16  # batches of texts that are regrouped by length


class FoldData(L.LightningDataModule):
    """Batches of (B, ...) inputs and (B, targets) targets, for the steps from `start` on.

    Rows are sliced from tensors. A DataLoader would fetch and collate them one at a time.
    """

    def __init__(self, job: Job, member: Member, start: int, device: torch.device) -> None:
        super().__init__()
        self.job, self.start, self.device = job, start, device
        self.fold, self.seed = member
        self.targets = self.fold.targets(self.fold.train, job.dtype).to(device)
        self.scaler = deepcopy(self.fold.scaler).to(device).train()
        # A table is scaled once. Images and texts are scaled, and augmented, batch by batch.
        self.scaled = None
        if isinstance(job.spec.inputs, Tabular):
            parts = self.fold.train.split(2**16)
            self.scaled = torch.cat([self.fold.inputs(p, job.dtype) for p in parts]).to(device)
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

    def fetch(self, positions: Tensor) -> Batch:
        if self.scaled is not None:
            return self.scaled[positions], self.targets[positions]
        x = self.fold.dataset.rows.inputs[self.fold.train[positions]]
        if self.lengths is not None:
            x = x[:, : max(int(self.lengths[positions].max()), 1)]
        x = self.scaler(x.to(self.device))
        return x.to(self.job.dtype) if x.is_floating_point() else x, self.targets[positions]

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
