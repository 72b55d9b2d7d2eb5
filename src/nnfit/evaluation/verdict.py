"""Plain words on whether the network is worth having."""

import math

from torch import Tensor

from nnfit.evaluation.baselines import Baseline
from nnfit.objectives.scores import row_losses


def verdict(predictions: Tensor | None, baseline: Baseline) -> str:
    """`predictions` are for the held-out rows. A gain counts only if it is clear of chance."""
    name, split = baseline.name, baseline.split
    if predictions is None:
        return f"No rows were held out, so nothing says whether the network beats the {name}."
    dataset = split.kept.dataset
    network, simple, average = (
        row_losses(values, dataset.rows.targets[split.held_out], dataset.spec)
        for values in (predictions, baseline.held_out, baseline.average)
    )
    measure = "log loss" if dataset.targets[0].classes else "MSE"
    measure = measure if len(dataset.targets) == 1 else "loss"
    figures = f"held-out {measure} {float(network.mean()):.4g} against {float(simple.mean()):.4g}"
    if not _clearly_lower(network, average) and not _clearly_lower(simple, average):
        return (
            f"There is no gain over the {name} ({figures}), and neither of them clearly beats "
            "always predicting the average."
        )
    if _clearly_lower(network, simple) and _clearly_lower(network, average):
        return f"The network generalises better than the {name}: {figures}."
    if network.mean() > 1.02 * simple.mean():
        figures = f"{float(simple.mean()):.4g} against {float(network.mean()):.4g}"
        verb = "generalise" if " and " in name else "generalises"
        return f"The {name} {verb} better than the network: held-out {measure} {figures}."
    said = f"The network shows no clear gain over the {name}: {figures}."
    if network.mean() < 0.9 * simple.mean():
        said += f" On {len(network):,} held-out rows, that gap may be chance."
    return said


def _clearly_lower(losses: Tensor, others: Tensor) -> bool:
    """By 1% and by two standard errors of the row-by-row difference."""
    gains = others - losses
    if len(gains) < 2:
        return False
    return bool(gains.mean() > max(2 * gains.std() / math.sqrt(len(gains)), others.mean() / 100))
