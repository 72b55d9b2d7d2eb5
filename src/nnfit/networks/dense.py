"""Fully connected networks: (B, D) -> (B, out_features). Images are flattened first."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from nnfit.errors import UserError
from nnfit.networks.layers import dense_layers, hidden_layers, initialize_
from nnfit.recipe import Architecture, Init, Norm
from nnfit.spec import Images, Inputs, Spec, Tabular

Layers = OrderedDict[str, nn.Module]


class OneHot(nn.Module):
    """Keeps the numbers and spreads each category's code over its levels; code 0 lights none."""

    columns: Tensor
    levels: Tensor

    def __init__(self, inputs: Tabular) -> None:
        super().__init__()
        self.numbers = inputs.numbers
        counts = enumerate(inputs.categories, start=inputs.numbers)
        lights = [(column, level) for column, count in counts for level in range(1, count)]
        columns, levels = torch.tensor(lights).T.contiguous()
        self.register_buffer("columns", columns.clone(), persistent=False)
        self.register_buffer("levels", levels.clone(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        lit = x[:, self.columns] == self.levels
        return torch.cat([x[:, : self.numbers], lit.to(x.dtype)], dim=1)


def flattening(inputs: Inputs) -> tuple[Layers, int]:
    """The layers that turn `inputs` into (B, D), and D."""
    match inputs:
        case Images(channels, height, width):
            return OrderedDict(flatten=nn.Flatten()), channels * height * width
        case Tabular(numbers, ()):
            return OrderedDict(), numbers
        case Tabular(numbers, categories):
            return OrderedDict(one_hot=OneHot(inputs)), numbers + sum(categories) - len(categories)
    raise AssertionError(f"{inputs} cannot be flattened")


class Dense(nn.Sequential):
    """A network that is built from its sizes, as torch's own layers are.

    `width` is the units of each of `depth` hidden layers, or a sequence with one width per layer.
    `activation` is a name, or a callable that makes a module. `in_features` may also be a spec's
    inputs, which are then flattened.
    """

    def __init__(
        self,
        in_features: int | Inputs,
        out_features: int,
        width: int | Sequence[int] = 13,
        depth: int = 1,
        activation: str | Callable[[], nn.Module] = "tanh",
        dropout: float = 0.0,
        norm: Norm = "none",
        init: Init = "default",
    ) -> None:
        chosen: dict[str, Any] = {
            "width": tuple(map(int, width)) if isinstance(width, Sequence) else int(width),
            "depth": depth,
            "activation": activation,
            "dropout": dropout,
            "norm": norm,
            "init": init,
        }
        inputs = in_features if isinstance(in_features, Inputs) else Tabular(int(in_features))
        layers, features = flattening(inputs)
        last = self.add_hidden_(layers, features, Architecture(**chosen))
        super().__init__(layers | {"output_linear": nn.Linear(last, out_features)})
        initialize_(self, init)
        self.arguments = {"in_features": in_features, "out_features": out_features, **chosen}

    @classmethod
    def from_spec(cls, spec: Spec, design: Architecture) -> Self:
        sizes = spec.inputs, spec.out_features, design.width, design.depth
        return cls(*sizes, design.activation, design.dropout, design.norm)

    @staticmethod
    def add_hidden_(layers: Layers, in_features: int, design: Architecture) -> int:
        """Add the layers before the output layer, and return how many values they give it."""
        raise NotImplementedError


class Linear(Dense):
    """One linear layer: `Linear(in_features, out_features)`."""

    @staticmethod
    def add_hidden_(layers: Layers, in_features: int, design: Architecture) -> int:
        return in_features


class MLP(Dense):
    """Hidden layers, then a linear one: `MLP(1, 1, width=13, activation="tanh")`."""

    @staticmethod
    def add_hidden_(layers: Layers, in_features: int, design: Architecture) -> int:
        layers |= hidden_layers(in_features, design)
        return design.widths[-1]


class Skip(nn.Sequential):
    """x + layers(x)"""

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Parallel(nn.ModuleDict):
    """Gives every child the same input and joins their outputs side by side."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([child(x) for child in self.values()], dim=1)


class Residual(Dense):
    """A linear layer, `depth` blocks that add their input to their output, and a linear layer."""

    @staticmethod
    def add_hidden_(layers: Layers, in_features: int, design: Architecture) -> int:
        width = design.widths[0]
        if set(design.widths) != {width}:
            raise UserError(
                f"model.width={list(design.widths)} does not suit model=residual, whose blocks "
                "add their input to their output. Give one width, and model.depth."
            )
        layers["input_linear"] = nn.Linear(in_features, width)
        for number in range(1, len(design.widths) + 1):
            layers[f"block{number}"] = Skip(dense_layers("hidden", width, width, design))
        return width


class Branched(Dense):
    """Two stacks of hidden layers read the same input, and one output layer reads both."""

    @staticmethod
    def add_hidden_(layers: Layers, in_features: int, design: Architecture) -> int:
        layers["branches"] = Parallel(
            {side: nn.Sequential(hidden_layers(in_features, design)) for side in ("left", "right")}
        )
        return 2 * design.widths[-1]


class Multitask(nn.Sequential):
    """A shared trunk and a head for each target."""

    def __init__(self, spec: Spec, design: Architecture) -> None:
        layers, features = flattening(spec.inputs)
        layers["trunk"] = nn.Sequential(hidden_layers(features, design))
        # Numbered, because a column's name may hold a dot and a module's may not.
        layers["heads"] = Parallel(
            {
                f"target{number}": nn.Linear(design.widths[-1], target.width)
                for number, target in enumerate(spec.targets, start=1)
            }
        )
        super().__init__(layers)


_REBUILT = {kind.__name__: kind for kind in (Linear, MLP, Residual, Branched)}


def describe(network: nn.Module) -> dict[str, Any]:
    """A network's class and, if they are plain values that can build it again, its arguments."""
    arguments: Any = network.arguments if type(network) in _REBUILT.values() else {}
    is_plain = all(type(value) in (int, float, str, tuple) for value in arguments.values())
    return {"class": type(network).__name__, **(arguments if is_plain else {})}


def rebuild(description: dict[str, Any]) -> nn.Module:
    """A new network from what `describe` gave. Only the classes above can be named."""
    arguments = dict(description)
    if (name := arguments.pop("class")) not in _REBUILT or not arguments:
        raise UserError(f"The checkpoint cannot build its {name}. Give it network={name}(...).")
    return _REBUILT[name](**arguments)
