"""An MLP over a table's leading principal components.

The many columns of a spectrum vary in few ways, and the faint ways often say the most. Whitened,
they are few enough for Levenberg-Marquardt, whose evidence then weighs each one.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from nnfit.networks.dense import flattening
from nnfit.networks.fitting import TrainingSample
from nnfit.networks.layers import hidden_layers
from nnfit.recipe import Architecture
from nnfit.spec import Spec


class Components(nn.Module):
    """(B, in_features) -> (B, count): principal components of variance 1."""

    center: Tensor
    axes: Tensor

    def __init__(self, in_features: int, count: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(in_features))
        self.register_buffer("axes", torch.eye(in_features, count))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.center) @ self.axes

    def fit_(self, x: Tensor) -> None:
        self.center.copy_(x.mean(dim=0))
        _, sizes, axes = torch.linalg.svd(x - self.center, full_matrices=False)
        count = min(int((sizes > 1e-6 * sizes[0]).sum()), self.axes.shape[1])
        self.axes.zero_()[:, :count] = axes[:count].T / sizes[:count] * len(x) ** 0.5


class Projected(nn.Sequential):
    """`design.embedding` is the number of components."""

    components: Components

    def __init__(self, spec: Spec, design: Architecture) -> None:
        layers, features = flattening(spec.inputs)
        layers["components"] = Components(features, design.embedding)
        layers |= hidden_layers(design.embedding, design)
        layers["output_linear"] = nn.Linear(design.widths[-1], spec.out_features)
        super().__init__(OrderedDict(layers))

    def fit_(self, sample: TrainingSample) -> None:
        self.components.fit_(getattr(self, "one_hot", nn.Identity())(sample.x))
