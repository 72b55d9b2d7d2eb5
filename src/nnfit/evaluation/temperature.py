"""Temperature scaling (Guo et al. 2017), for a network that has learned its rows by heart."""

import torch
from torch import Tensor

from nnfit.data.folds import Split
from nnfit.evaluation.blending import Jury, select
from nnfit.evaluation.gain import is_clearly_lower
from nnfit.objectives.scores import row_losses
from nnfit.spec import Spec

TEMPERATURES = [2 ** (step / 4) for step in range(25)]


def softened(predictions: Tensor, temperature: float, spec: Spec) -> Tensor:
    """The predictions that logits divided by `temperature` would give."""
    if temperature == 1:
        return predictions
    parts = []
    for target, at in zip(spec.targets, spec.slices, strict=True):
        part = predictions[:, at]
        parts.append((part.log() / temperature).softmax(dim=1) if target.classes else part)
    return torch.cat(parts, dim=1)


def fit_temperature(held_out: Tensor, split: Split) -> tuple[float, Tensor]:
    """The temperature with the lowest held-out loss, and cross-fitted predictions at it. It is 1
    unless another is clearly better."""
    jury = Jury.of(split)
    best, softer = select(
        lambda index: softened(held_out, TEMPERATURES[index], jury.spec), len(TEMPERATURES), jury
    )
    after, before = (row_losses(each, jury.targets, jury.spec) for each in (softer, held_out))
    if is_clearly_lower(after, before, split.units, jury.votes):
        return TEMPERATURES[best], softer
    return 1.0, held_out
