"""An MLP for larger, rougher tables, which embeds every column before it mixes them."""

import math
from collections import OrderedDict
from itertools import accumulate

import torch
from torch import Tensor, nn

from nnfit.networks.layers import hidden_layers
from nnfit.recipe import Architecture
from nnfit.spec import Spec, Tabular


class ColumnEmbedding(nn.Module):
    """(B, columns) -> (B, out_features): each number beside waves of it, each category a vector.

    Waves of learned frequency (Gorishniy et al. 2022) let the layers above follow steps and kinks
    along one column, which a plain MLP is slow to learn.
    """

    offsets: Tensor

    def __init__(self, inputs: Tabular, size: int) -> None:
        super().__init__()
        self.numbers = inputs.numbers
        self.out_features = inputs.numbers * (size + 1) + len(inputs.categories) * size
        if inputs.numbers:
            scales = torch.logspace(-1, 0, size)  # turns per standard deviation
            self.frequency = nn.Parameter(scales * torch.randn(inputs.numbers, size))
            self.phase = nn.Parameter(torch.rand(inputs.numbers, size))
        *offsets, levels = accumulate(inputs.categories, initial=0)
        self.register_buffer("offsets", torch.tensor(offsets, dtype=torch.long), persistent=False)
        if levels:
            # From zero, so that a level which training never meets adds nothing.
            self.levels = nn.Parameter(torch.zeros(levels, size))

    def forward(self, x: Tensor) -> Tensor:
        numbers, codes = x[:, : self.numbers], x[:, self.numbers :]
        features = []
        if self.numbers:
            turns = numbers[:, :, None] * self.frequency + self.phase  # (B, numbers, size)
            features += [numbers, torch.sin(2 * math.pi * turns).flatten(1)]
        if len(self.offsets):
            features.append(self.levels[codes.long() + self.offsets].flatten(1))
        return torch.cat(features, dim=1)


class Embedded(nn.Sequential):
    def __init__(self, spec: Spec, design: Architecture) -> None:
        assert isinstance(spec.inputs, Tabular)
        embedding = ColumnEmbedding(spec.inputs, design.embedding)
        layers: OrderedDict[str, nn.Module] = OrderedDict(embedding=embedding)
        layers |= hidden_layers(embedding.out_features, design)
        layers["output_linear"] = nn.Linear(design.widths[-1], spec.out_features)
        super().__init__(layers)
