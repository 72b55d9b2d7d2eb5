"""LightningDataModules for the thermometer, for a table, and for any fold of nnfit's data."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import lightning as L
import msgspec
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from nnfit import config
from nnfit.data import sources
from nnfit.data.batches import CPU, Batch, TrainingBatches, as_batch, steps_per_epoch
from nnfit.data.dataset import Rows
from nnfit.data.folds import Fold
from nnfit.evaluation.problem import Problem
from nnfit.evaluation.splits import split
from nnfit.networks.dense import flattening
from nnfit.objectives.scores import decode


class FoldDataModule(L.LightningDataModule):
    """One fold's rows, scaled as its training rows say, in batches of (x, y) or (x, y, w).

    The order of the rows follows from `seed` and the epoch; by default the seed is torch's.
    `steps` makes an epoch that many batches long, so that folds of different sizes keep in step.
    """

    def __init__(
        self,
        fold: Fold,
        batch_size: int | None = None,
        seed: int | None = None,
        steps: int | None = None,
        dtype: torch.dtype = torch.float32,
        device: torch.device = CPU,
    ) -> None:
        super().__init__()
        self.fold, self.seed, self.dtype, self.device = fold, seed, dtype, device
        rows = len(fold.train)
        self.steps = steps or steps_per_epoch(rows, batch_size)
        self.rows_per_batch = batch_size if steps and batch_size else math.ceil(rows / self.steps)
        self.out_features = fold.dataset.spec.out_features
        self.start = 0  # batches that an earlier Trainer has had, which may end inside an epoch

    def train_dataloader(self) -> DataLoader:
        return self._loader(range(self.steps), self._training_batch)

    def val_dataloader(self) -> DataLoader:
        return self._evaluation_loader(self.fold.dataset.rows, self.fold.val)

    def test_dataloader(self) -> DataLoader:
        """The test rows or, if there are none, the held-out ones."""
        if test := self.fold.dataset.test:
            return self._evaluation_loader(test, torch.arange(len(test)))
        return self.val_dataloader()

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()

    def decode(self, outputs: Tensor) -> Tensor:
        """A network's outputs as values in the target's own units, or as class probabilities."""
        return decode(outputs, *self.fold.target_scaling, self.fold.dataset.spec)

    @cached_property
    def training(self) -> TrainingBatches:
        seed = torch.initial_seed() if self.seed is None else self.seed
        shape = self.steps, self.rows_per_batch
        return TrainingBatches(self.fold, seed, *shape, self.dtype, self.device)

    def fetch(self, positions: Tensor) -> Batch:
        return self.training.fetch(positions)

    def _training_batch(self, index: int) -> Batch:
        epoch = self.trainer.current_epoch if self.trainer else 0
        index += max(self.start - epoch * self.steps, 0)
        overfits = getattr(self.trainer, "overfit_batches", 0)
        return self.fetch(self.training.epoch(0 if overfits else epoch)[index])

    def _evaluation_loader(self, rows: Rows, picked: Tensor) -> DataLoader:
        fold = self.fold
        center, scale = fold.target_scaling

        def batch(part: Tensor) -> Batch:
            x, y = fold.scaler(rows.inputs[part]), (rows.targets[part] - center) / scale
            w = None if rows.weights is None else rows.weights[part]
            return as_batch(x, y, w, fold.dataset.spec, self.dtype)

        return self._loader(fold.batches(picked) if len(picked) else (), batch)

    def _loader(self, keys: Sequence[Any], batch: Callable[[Any], Batch]) -> DataLoader:
        """Whole batches are sliced from tensors, which is far quicker than collating rows. With a
        generator of its own, the loader takes no draw from the one that dropout uses."""
        dataset: Any = keys
        return DataLoader(dataset, None, collate_fn=batch, generator=torch.Generator())


class ThermometerDataModule(FoldDataModule):
    """Trains on all eleven readings, as the network that `nnfit train` keeps does.

    Their unknown scale is Fahrenheit, so validation and tests use other readings, with their exact
    conversions.
    """

    in_features = 1

    def __init__(self, batch_size: int | None = None, seed: int | None = None) -> None:
        readings = torch.arange(25, 81, 5, dtype=torch.float64)[:, None]
        exact = Rows(readings, (readings - 32) / 1.8)
        dataset = replace(sources.load(config.Data(name="thermometer")), test=exact)
        super().__init__(split(dataset, config.Validation("none")).kept, batch_size, seed)

    def val_dataloader(self) -> DataLoader:
        return self.test_dataloader()


class TableDataModule(FoldDataModule):
    """A table file, read and scaled as `nnfit train data=table` does it, with categories one-hot.

    `val_share` of the rows are held out; with 0, none. Other keywords are the `data.*` settings,
    such as `test_path`, `drop` or `weight`. Size a network by `in_features` and `out_features`.
    Quantities are standardised, and `decode` undoes that.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        target: str | Sequence[str],
        batch_size: int | None = 128,
        val_share: float = 0.2,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        settings |= {"name": "table", "path": path, "target": target}
        plain = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in settings.items()}
        dataset = sources.load(data := msgspec.convert(plain, config.Data))
        holdout = config.Validation("holdout", share=val_share, refit=False)
        validation = holdout if val_share else config.Validation("none")
        fold = Problem.of(dataset, data, validation).split.kept
        super().__init__(fold, batch_size, seed)
        layers, self.in_features = flattening(dataset.spec.inputs)
        self._one_hot = torch.nn.Sequential(layers)

    def _loader(self, keys: Sequence[Any], batch: Callable[[Any], Batch]) -> DataLoader:
        def one_hot(key: Any) -> Batch:
            x, *rest = batch(key)
            return self._one_hot(x), *rest

        return super()._loader(keys, one_hot)
