"""Rows to ask "what if" about."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.inference.model import Model
from nnfit.objectives.scores import row_losses

CELLS_AT_ONCE = 2**21


class Probe(NamedTuple):
    """Labelled rows, each with a model that has not trained on it."""

    x: Tensor  # (N, C) encoded
    targets: Tensor
    models: Sequence[Model]
    owners: Tensor  # (N,) rising positions in `models`

    def at(self, rows: Tensor) -> Probe:
        return Probe(self.x[rows], self.targets[rows], self.models, self.owners[rows])

    def predict(self, variants: Tensor) -> Tensor:
        """Variants of the rows: (V, N, C) -> (V, N, out_features)."""
        pieces = variants.split(self.owners.bincount(minlength=len(self.models)).tolist(), dim=1)
        predictions = [
            model.apply_to(piece.flatten(0, 1)).unflatten(0, piece.shape[:2])
            for model, piece in zip(self.models, pieces, strict=True)
            if piece.numel()
        ]
        return torch.cat(predictions, dim=1)

    def predict_after(self, changes: Sequence[tuple[list[int], Tensor]]) -> Tensor:
        """Predictions after each change, which is some columns and their (N, columns) values."""
        at_once, predictions = max(CELLS_AT_ONCE // self.x.numel(), 1), []
        for start in range(0, len(changes), at_once):
            batch = changes[start : start + at_once]
            variants = self.x.repeat(len(batch), 1, 1)
            for variant, (columns, values) in zip(variants, batch, strict=True):
                variant[:, columns] = values
            predictions.append(self.predict(variants))
        return torch.cat(predictions)

    def losses(self, predictions: Tensor) -> Tensor:
        return row_losses(predictions, self.targets, self.models[0].spec)
