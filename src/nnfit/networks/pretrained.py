"""`model=pretrained`: a head on a frozen backbone's features, or on a backbone that is tuned."""

import re
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from nnfit.networks import backbones
from nnfit.networks.dense import MLP, Dense, Linear
from nnfit.networks.fitting import TrainingSample
from nnfit.recipe import Architecture
from nnfit.spec import Spec, Tabular, TunedImages, TunedTokens

_LAYER = re.compile(r".*?\.\d+\.")  # as in encoder.layer.3. or layer4.1.


class Pretrained(nn.Module):
    """A backbone, whose last layers learn at a lower rate, and a head."""

    def __init__(self, spec: Spec, design: Architecture) -> None:
        super().__init__()
        assert isinstance(spec.inputs, TunedImages | TunedTokens)
        self.tuning = spec.inputs.tuning
        shared, width = backbones.load(spec.inputs.backbone)
        self.backbone = deepcopy(shared).train()
        kind = MLP if design.widths else Linear
        self.head = _silenced(kind.from_spec(Spec(Tabular(width), spec.targets), design))
        named = dict(self.backbone.named_parameters())
        first = 0 if self.tuning.layers is None else layer_starts(shared)[-self.tuning.layers :][0]
        for parameter in list(named.values())[first:]:
            parameter.requires_grad_()

    @classmethod
    def from_spec(cls, spec: Spec, design: Architecture) -> nn.Module:
        if not isinstance(spec.inputs, Tabular):
            return cls(spec, design)
        return _silenced((MLP if design.widths else Probe).from_spec(spec, design))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.backbone(x))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": self.head.parameters()},
            {"params": self.backbone.parameters(), "lr_scale": self.tuning.rate},
        ]


class Probe(Linear):
    """A linear head on frozen features. Its ridge is a standard normal prior on the weights of
    features of length 1, so it counts for less as rows are added."""

    ridge: Tensor
    output_linear: nn.Linear

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.register_buffer("ridge", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        """Adam moves every weight alike, so a lone bias would lag far behind the many weights, and
        a rare class would stay too likely. This gives it the pace of them all together."""
        layer = self.output_linear
        return layer(x) + (layer.in_features**0.5 - 1) * layer.bias

    def fit_(self, sample: TrainingSample) -> None:
        self.ridge.fill_(self.output_linear.in_features / sample.rows)

    def penalty(self) -> Tensor:
        return self.ridge * self.output_linear.weight.square().sum() / 2


def _silenced(head: Dense) -> Dense:
    """With an output of zero, so that no random gradient disturbs what the backbone knows."""
    for parameter in head.get_submodule("output_linear").parameters():
        nn.init.zeros_(parameter)
    return head


def layer_starts(backbone: nn.Module) -> list[int]:
    """Where each numbered block begins among the parameters. Embeddings and stems lie before."""
    starts: dict[str, int] = {}
    for place, (name, _) in enumerate(backbone.named_parameters()):
        if layer := _LAYER.match(name):
            starts.setdefault(layer[0], place)
    return [*starts.values()] or [0]
