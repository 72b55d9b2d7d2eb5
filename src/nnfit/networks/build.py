"""From a model's name to its network."""

import torch
from torch import nn

from nnfit.choices import NETWORKS
from nnfit.errors import UserError
from nnfit.instantiate import built_in
from nnfit.networks import custom
from nnfit.networks.layers import initialize_
from nnfit.recipe import Architecture
from nnfit.spec import Images, Inputs, Spec


def network_class(name: str, inputs: Inputs) -> type[nn.Module]:
    """The built-in network of this name for this kind of input."""
    paths = NETWORKS[type(inputs)]
    if name not in paths:
        raise UserError(f"model={name} does not fit this data. Choose from: {', '.join(paths)}.")
    return built_in(paths[name])


def build_network(design: Architecture, spec: Spec) -> nn.Module:
    """A new network, with weights drawn from torch's global generator."""
    if design.source:
        network = custom.build(spec, design)
    else:
        kind = network_class(design.name, spec.inputs)
        network = getattr(kind, "from_spec", kind)(spec, design)
    initialize_(network, design.init)
    return network


def lay_out_(network: nn.Module, design: Architecture, spec: Spec) -> None:
    """Store convolutions' weights channels last, which is faster. A user's own network may call
    `view`, which needs the plain layout."""
    if isinstance(spec.inputs, Images) and not design.source:
        network.to(memory_format=torch.channels_last)
