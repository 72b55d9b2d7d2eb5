"""Which class to predict: the likeliest, or by a threshold that is chosen on held-out rows.

A threshold leaves the probabilities as they are, where class weights would bend them.
"""

import torch
from msgspec import Struct
from torch import Tensor


class Threshold(Struct, frozen=True):
    label: int  # the index of the class that is looked for
    probability: float | None = None  # from which it is predicted; none: when it is the likeliest


def choose(probabilities: Tensor, threshold: Threshold | None) -> Tensor:
    """(B, classes) -> (B,): the index of the class to predict."""
    if threshold is None or threshold.probability is None:
        return probabilities.argmax(dim=1)
    return _above(probabilities, threshold.label, probabilities.new_tensor(threshold.probability))


def _above(probabilities: Tensor, label: int, least: Tensor) -> Tensor:
    """`label` where its probability is at least `least`, and otherwise the likeliest other."""
    is_label = torch.arange(probabilities.shape[1]) == label
    other = probabilities.masked_fill(is_label, -1).argmax(dim=1)
    return other.masked_fill(probabilities[:, label] >= least, label)
