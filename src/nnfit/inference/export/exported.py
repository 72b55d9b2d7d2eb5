"""The function that every format holds: encoded rows -> what `nnfit predict` says of them."""

import math
from itertools import zip_longest

import torch
from torch import Tensor, nn

from nnfit.data.sources import source_of
from nnfit.inference.model import Model


class Exported(nn.Module):
    """A model, which also takes a table's missing-value codes, such as -200, for gaps."""

    def __init__(self, model: Model, level: float, has_details: bool) -> None:
        super().__init__()
        self.model, self.level, self.has_details = model, level, has_details
        self.front = model.encoder.front()
        self.signature = source_of(model.encoder).signature(model.encoder)
        # Every column's first code, every column's second, and so on: each (C,).
        codes = zip_longest(*(c.codes for c in self.signature.columns), fillvalue=math.nan)
        self.codes = [torch.tensor(row, dtype=torch.float64) for row in codes]
        self.eval()

    @property
    def output_names(self) -> list[str]:
        return [
            f"p({target.name}={label})" if target.classes else target.name
            for target in self.model.spec.targets
            for label in target.classes or [None]
        ]

    @property
    def extent(self) -> Tensor | None:
        """Each column's least and greatest value in training, if the source keeps them: (2, C)."""
        return getattr(self.model.scaler, "extent", None)

    def forward(self, rows: Tensor) -> Tensor | dict[str, Tensor]:
        return self.details(rows) if self.has_details else self.model(self._encoded(rows))

    def details(self, rows: Tensor) -> dict[str, Tensor]:
        return self.model.answers(self._encoded(rows), self.level)._asdict()

    def _encoded(self, rows: Tensor) -> Tensor:
        for code in self.codes:
            rows = rows.masked_fill(rows == code, math.nan)
        return self.front(rows)
