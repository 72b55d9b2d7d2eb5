"""The user's own `nn.Module`, named by `model._target_` or `model.source`."""

from collections import OrderedDict

import torch
from msgspec.structs import asdict
from torch import Tensor, nn

from nnfit.choices import parsed
from nnfit.errors import UserError
from nnfit.instantiate import blaming, instantiate
from nnfit.networks.dense import flattening
from nnfit.networks.summary import example
from nnfit.recipe import Architecture
from nnfit.spec import Images, Spec, Tabular


def build(spec: Spec, design: Architecture) -> nn.Module:
    """Call the class with whichever of the data's sizes and the `model.*` values it asks for."""
    assert design.source
    path = parsed(design.source)[0]
    offered = asdict(design) | asdict(spec.inputs) | {"out_features": spec.out_features}
    offered |= {"spec": spec, "width": design.width}  # an image is as wide as it is high
    del offered["name"], offered["source"]
    if isinstance(spec.inputs, Images):
        offered |= {"in_channels": spec.inputs.channels, "in_features": flattening(spec.inputs)[1]}
    # Never on the meta device, where a constructor could not read a tensor or load a file.
    with torch.device("cpu"):
        front: OrderedDict[str, nn.Module] = OrderedDict()
        if isinstance(spec.inputs, Tabular):
            front, offered["in_features"] = flattening(spec.inputs)
        network = instantiate(design.source, **offered)
        if not isinstance(network, nn.Module):
            raise UserError(f"{path} is not a subclass of torch.nn.Module.")
        if isinstance(spec.inputs, Images):
            network.register_forward_pre_hook(_in_plain_layout)
        network = nn.Sequential(OrderedDict(front, network=network)) if front else network
        _try_out(network, spec, path)
    return network


def _in_plain_layout(_network: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Images arrive with their channels last, on which the usual `x.view(len(x), -1)` fails."""
    return inputs[0].clone(memory_format=torch.contiguous_format)


@torch.no_grad()
def _try_out(network: nn.Module, spec: Spec, path: str) -> None:
    """Find a mistake before training does. This also gives lazy layers their sizes."""
    if next(network.parameters(), None) is None:
        raise UserError(
            f"{path} has no parameters to train. Layers in a plain list, or made in forward, do "
            "not count: make them in __init__, and keep a list of them in an nn.ModuleList."
        )
    network.float().eval()
    for x in (example(spec.inputs), example(spec.inputs)[:1]):
        with blaming(path, f"failed on a batch of shape {tuple(x.shape)}"):
            output = network(x)
        gave = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if gave != (needed := (len(x), spec.out_features)):
            raise UserError(
                f"{path} returned {gave} for a batch of {len(x)}. It must return a "
                f"tensor of shape {needed}: one value for each quantity, a logit for each class."
            )
    network.train()
