"""Building blocks that every network family shares."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import nn

from nnfit import choices
from nnfit.errors import UserError
from nnfit.instantiate import built_in, instantiate
from nnfit.recipe import Architecture, Choice, Init, Norm


class PassThrough(nn.Identity):
    """The identity, as an activation. Hooks watch it, and pass over a plain `nn.Identity`."""

    is_activation = True


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    name: built_in(path) for name, path in choices.ACTIVATIONS.items()
}


def activation(choice: Choice | Callable[[], nn.Module]) -> nn.Module:
    """A new activation layer, from its name, the path of its class, or the class itself."""
    if choice in ACTIVATIONS:
        return ACTIVATIONS[choice]()
    if isinstance(choice, str) and not choices.is_code(choice):
        raise UserError(f"activation={choice} is not known. Choose from: {', '.join(ACTIVATIONS)}.")
    layer = instantiate(choice) if isinstance(choice, str) else choice()
    if not isinstance(layer, nn.Module):
        raise UserError(f"The activation {choice} is not a subclass of torch.nn.Module.")
    layer.is_activation = True  # type: ignore[assignment]
    return layer


def dense_norm(norm: Norm, features: int) -> nn.Module:
    if norm not in ("batch", "layer"):
        raise UserError(f"model.norm={norm} is for images. Choose from: none, batch, layer.")
    return nn.BatchNorm1d(features) if norm == "batch" else nn.LayerNorm(features)


def dense_layers(
    name: str, in_features: int, out_features: int, design: Architecture
) -> OrderedDict[str, nn.Module]:
    """Linear, norm, activation, dropout, as `design` asks, named NAME_linear and so on."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    layers[f"{name}_linear"] = nn.Linear(in_features, out_features)
    if design.norm != "none":
        layers[f"{name}_norm"] = dense_norm(design.norm, out_features)
    layers[f"{name}_activation"] = activation(design.activation)
    if design.dropout:
        layers[f"{name}_dropout"] = nn.Dropout(design.dropout)
    return layers


def hidden_layers(in_features: int, design: Architecture) -> OrderedDict[str, nn.Module]:
    """One `dense_layers` per width: hidden_* if there is one, else hidden1_*, hidden2_*, ..."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, width in enumerate(design.widths, start=1):
        name = "hidden" if len(design.widths) == 1 else f"hidden{number}"
        layers |= dense_layers(name, in_features, width, design)
        in_features = width
    return layers


def initialize_(network: nn.Module, init: Init) -> None:
    """Redraw linear and convolutional weights and zero their biases. `default` keeps PyTorch's."""
    if init == "default":
        return
    if init == "spread":
        return _spread_(network)
    draw_ = nn.init.xavier_uniform_ if init == "xavier" else nn.init.kaiming_normal_
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            draw_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


@torch.no_grad()
def _spread_(network: nn.Module) -> None:
    """Steepen the first linear layer, so that its units turn at different places along standardised
    inputs. At PyTorch's scale all are nearly straight there, and hard to tell apart."""
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Linear)), None)
    for parameter in first.parameters() if first else ():
        parameter.mul_(3)
