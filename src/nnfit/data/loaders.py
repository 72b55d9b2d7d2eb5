"""A user's LightningDataModule as a data source. Its loaders are read once, into a `Dataset`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pandas import DataFrame
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler

from nnfit import config
from nnfit.data.dataset import Dataset, Encoder, Rows, Scaler
from nnfit.data.images.source import ImageSource
from nnfit.data.sources import Signature, Source
from nnfit.data.tables import Column, TableEncoder
from nnfit.data.tables.layout import unique_names
from nnfit.errors import UserError
from nnfit.spec import Images, Target

MOST_BYTES = 2**32
MOST_CLASSES = 1000


class ArrayEncoder(Encoder, frozen=True):
    """Images as the user's own transforms left them. A file gives each as one row of values."""

    shape: tuple[int, int, int]

    @property
    def inputs(self) -> Images:
        return Images(*self.shape)

    @property
    def table(self) -> TableEncoder:
        return _by_position([False] * math.prod(self.shape))

    def scaler(self) -> Scaler:
        return Scaler()

    def read(self, path: Path, layout: config.Layout | None = None) -> Iterator[DataFrame]:
        return self.table.read(path, layout)

    def encode(self, frame: DataFrame) -> Tensor:
        return self.table.encode(frame).float().view(-1, *self.shape)


class ArraySource(ImageSource):
    encoder = ArrayEncoder  # type: ignore[assignment]
    continued, translation, inherit_ = Source.continued, Source.translation, Source.inherit_

    def signature(self, encoder: Any) -> Signature:
        text = f"float32 (batch, {', '.join(map(str, encoder.shape))}): as the DataModule gave them"
        return Signature(torch.zeros(3, *encoder.shape), text)


class LoaderSource(Source):
    def __init__(self, module: Any) -> None:
        self.module = module

    def load(self, options: config.Data) -> Dataset:
        self.module.prepare_data()
        train, val = self._stage("fit", "train_dataloader", "val_dataloader")
        (test,) = self._stage("test", "test_dataloader")
        if train is None:
            raise UserError("The DataModule's train_dataloader gives no rows.")
        x, y = (torch.cat(parts) for parts in zip(train, val, strict=True)) if val else train
        targets = _targets(torch.cat([y, test[1]]) if test else y, options)
        encoder: Encoder
        if x.ndim == 4:
            encoder = ArrayEncoder((x.shape[1], x.shape[2], x.shape[3]))
        else:
            encoder = _by_position(x.isnan().any(dim=0).tolist(), options, targets)
        return Dataset(
            encoder,
            targets,
            Rows(x, y.double()),
            Rows(test[0], test[1].double()) if test else None,
            held_out=torch.arange(len(x)) >= len(train[0]) if val else None,
            scale_targets=options.standardize,
        )

    def _stage(self, stage: str, *hooks: str) -> list[tuple[Tensor, Tensor] | None]:
        """The rows of each loader, or None for one that the user did not define."""
        methods = [getattr(self.module, hook) for hook in hooks]
        own = [not getattr(method, "__module__", "").endswith(".core.hooks") for method in methods]
        if not any(own):
            return [None] * len(hooks)
        self.module.setup(stage)
        rows = [
            _rows(method()) if is_own else None for method, is_own in zip(methods, own, strict=True)
        ]
        self.module.teardown(stage)
        return rows


def _rows(loader: Any) -> tuple[Tensor, Tensor] | None:
    """All of a loader's rows: (N, D) float64 or (N, C, H, W) float32, and (N, targets)."""
    if (
        type(getattr(loader, "sampler", None)) in (RandomSampler, SequentialSampler)
        and loader.batch_size
    ):
        # nnfit shuffles for itself, and keeps the rows of a short last batch.
        loader = DataLoader(loader.dataset, loader.batch_size, collate_fn=loader.collate_fn)
    xs, ys, size = [], [], 0
    for batch in loader or ():
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise UserError("Each batch of the DataModule must be a pair of tensors, (x, y).")
        x, y = (torch.as_tensor(part).cpu() for part in batch)
        if x.dtype in (torch.int32, torch.int64):
            raise UserError(
                "The DataModule's inputs are whole numbers. Make them floats, or for codes of "
                "words or of users use data=text or data=ratings."
            )
        xs.append(x.float() if x.ndim == 4 else x.reshape(len(x), -1).double())
        ys.append(y.reshape(len(x), -1))
        if (size := size + xs[-1].nbytes) > MOST_BYTES:
            raise UserError(
                f"A DataModule is read into memory, and this one gives over {MOST_BYTES >> 30} GB. "
                "Train nnfit.FitModule on it in a Trainer of your own."
            )
    if not xs:
        return None
    x, y = torch.cat(xs), torch.cat(ys)
    if not y.isfinite().all() or (x.isinf() if x.ndim == 2 else ~x.isfinite()).any():
        raise UserError("The DataModule gives a target that is NaN, or an input that is infinite.")
    return x, y


def _targets(y: Tensor, options: config.Data) -> tuple[Target, ...]:
    """As in torch's losses, whole-number types are classes and floats are quantities."""
    names = ["y"] if y.shape[1] == 1 else [f"y{number + 1}" for number in range(y.shape[1])]
    if options.task == "regression" or (options.task == "auto" and y.is_floating_point()):
        return tuple(map(Target, names))
    y = y.double()
    if y.min() < 0 or y.max() >= MOST_CLASSES or y.frac().any():
        raise UserError(
            f"The DataModule's classes must be numbered from 0, and fewer than {MOST_CLASSES:,}. "
            "For a quantity, give floats or add +data.task=regression."
        )
    classes = (tuple(map(str, range(max(int(most) + 1, 2)))) for most in y.amax(dim=0))
    return tuple(Target(name, labels, "int") for name, labels in zip(names, classes, strict=True))


def _by_position(
    gaps: list[bool], options: config.Data | None = None, targets: tuple[Target, ...] = ()
) -> TableEncoder:
    """An encoder of columns with no names, so that a file's columns are matched in order."""
    header = unique_names([""] * (len(gaps) + len(targets)))
    columns = tuple(
        Column(name, "number", gaps=gap) for name, gap in zip(header, gaps, strict=False)
    )
    standardize = options is None or options.standardize
    return TableEncoder(columns, tuple(header), tuple(header[len(gaps) :]), standardize)
