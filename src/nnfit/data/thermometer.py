"""Eleven readings of a thermometer with an unknown scale, beside the true temperature.

They come from chapter 5 of Deep Learning with PyTorch (Stevens, Antiga and Viehmann).
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from msgspec.structs import replace
from torch import Tensor

from nnfit import config
from nnfit.data.dataset import Dataset, Encoder, Rows, Scaler
from nnfit.data.sources import Source, Wishes
from nnfit.errors import UserError
from nnfit.optim.optimizers import DEFAULTS
from nnfit.recipe import Architecture, Recipe
from nnfit.spec import Tabular, Target

if TYPE_CHECKING:
    from pandas import DataFrame

    from nnfit.data.tables import Column, TableEncoder

READINGS = (35.7, 55.9, 58.2, 81.9, 56.3, 48.9, 33.9, 21.8, 48.4, 60.4, 68.4)
CELSIUS = (0.5, 14.0, 15.0, 28.0, 11.0, 8.0, 3.0, -4.0, 6.0, 13.0, 21.0)


class FixedScaler(Scaler):
    span: Tensor

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor
        self.register_buffer("span", torch.zeros(2, dtype=torch.float64))

    def fit(self, inputs: Tensor, rows: Tensor) -> None:  # type: ignore[override]
        self.span.copy_(torch.stack(inputs[rows].aminmax()))

    @property
    def extent(self) -> Tensor:
        """The least and the greatest reading in training: (2, 1)."""
        return self.span[:, None]

    def forward(self, x: Tensor) -> Tensor:
        return x.where(~x.isnan(), self.span.mean()) * self.factor

    def unfamiliar(self, x: Tensor) -> Tensor:
        return ~((x >= self.span[0]) & (x <= self.span[1]))[:, 0]


class ThermometerEncoder(Encoder, frozen=True):
    input_scale: float

    @property
    def inputs(self) -> Tabular:
        return Tabular(numbers=1)

    def scaler(self) -> Scaler:
        return FixedScaler(self.input_scale)

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.table.columns

    def read(self, path: Path, layout: config.Layout | None = None) -> Iterator[DataFrame]:
        return self.table.read(path, layout)

    def encode(self, frame: DataFrame) -> Tensor:
        if frame.shape[1] == 1:  # a lone column is the readings, whatever it is called
            frame = frame.set_axis(["reading"], axis="columns")
        return self.table.encode(frame)

    @property
    def lone_input(self) -> str:
        return "reading"

    @property
    def table(self) -> TableEncoder:
        from nnfit.data.tables import Column, TableEncoder  # training has no need of pandas

        return TableEncoder((Column("reading", "number"),), ("reading", "celsius"), ("celsius",))


class ThermometerSource(Source):
    encoder = ThermometerEncoder

    def load(self, options: config.Data) -> Dataset:
        if options.path or options.val_path or options.test_path or options.target:
            raise UserError("The thermometer's readings are built in. For a file, add data=table.")
        readings, celsius = torch.tensor([READINGS, CELSIUS], dtype=torch.float64)[..., None]
        return Dataset(
            ThermometerEncoder(options.input_scale),
            (Target("celsius"),),
            Rows(readings, celsius),
            scale_targets=False,
            plot_range=(20.0, 90.0),
        )

    def recipes(self, dataset: Dataset, wishes: Wishes) -> list[Recipe]:
        """The book's: 13 tanh units, and Adam at 0.01 for 5,000 epochs."""
        design = Architecture(wishes.model or "mlp", width=13, activation="tanh")
        optimizer = DEFAULTS.get(wishes.optimizer or "", DEFAULTS["adam"])
        if optimizer.name in ("sgd", "rmsprop"):
            # Without momentum, the line needs the larger rate to arrive; a network overshoots.
            optimizer = replace(
                optimizer, momentum=0.0, lr=0.01 if design.name == "linear" else 0.001
            )
        elif not optimizer.is_full_batch:
            optimizer = replace(optimizer, lr=0.01)
        epochs = {"lm": 300, "lbfgs": 10}.get(optimizer.name, 5000)
        return [Recipe(design, optimizer, max_epochs=epochs)]
