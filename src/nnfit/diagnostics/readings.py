"""One training step's numbers, under their TensorBoard tags, for K networks at once."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from nnfit.diagnostics.activations import Seen, squashes, statistics
from nnfit.record import Reading

BINS = 30
MOST_BINNED = 2**14

Named = Mapping[str, Tensor]  # by parameter name, each (K, ...)


def read(
    network: nn.Module,
    seen: Mapping[str, Seen],
    gradients: Named,
    before: Named,
    after: Named,
    histograms: bool,
) -> list[Reading]:
    """A reading for each network. `before` and `after` are its weights around the step."""
    scalars: dict[str, Tensor] = {}
    for layer, call in seen.items():
        for name, value in statistics(call, squashes(network, layer)).items():
            scalars[f"activations/{layer}/{name}"] = value
    sizes = _layer_norms(before)
    steps = _layer_norms({name: after[name] - before[name] for name in before})
    for layer, norm in _layer_norms(gradients).items():
        scalars[f"gradients/{layer}/norm"] = norm
        scalars[f"updates/{layer}/ratio"] = steps[layer] / sizes[layer].clamp(min=1e-12)
    binned: dict[str, list[list[float]]] = {}
    if histograms:
        binned |= {f"activations/{name}": _histogram(call.outputs) for name, call in seen.items()}
        binned |= {f"weights/{name}": _histogram(values) for name, values in after.items()}
    rows = torch.stack([values.float() for values in scalars.values()], dim=1).tolist()
    return [
        Reading(dict(zip(scalars, row, strict=True)), {tag: h[k] for tag, h in binned.items()})
        for k, row in enumerate(rows)
    ]


def _layer_norms(named: Named) -> dict[str, Tensor]:
    squares: dict[str, Tensor | int] = defaultdict(int)
    for name, values in named.items():
        norm = torch.linalg.vector_norm(values.reshape(len(values), -1), dim=1)
        squares[name.rpartition(".")[0] or name] += norm.square()
    return {layer: torch.as_tensor(total).sqrt() for layer, total in squares.items()}


def _histogram(values: Tensor) -> list[list[float]]:
    """Each network's histogram: the least value, the greatest, then the counts of equal bins."""
    values = values.reshape(len(values), -1)
    # An odd stride, so that the sample does not keep to a few columns of a power-of-two width.
    values = values[:, :: values.shape[1] // MOST_BINNED | 1].float().nan_to_num()
    low, high = values.aminmax(dim=1, keepdim=True)
    bins = ((values - low) / (high - low) * BINS).nan_to_num().clamp(0, BINS - 1).long()
    counts = values.new_zeros(len(values), BINS).scatter_add_(1, bins, torch.ones_like(values))
    return torch.cat([low, high, counts], dim=1).tolist()
