"""Fully connected networks: (B, D) -> (B, out_features). Images are flattened first."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from nnfit.errors import UserError
from nnfit.networks.layers import dense_layers, hidden_layers
from nnfit.recipe import Architecture
from nnfit.spec import Images, Inputs, Spec, Tabular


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


def flattening(inputs: Inputs) -> tuple[OrderedDict[str, nn.Module], int]:
    """The layers that turn `inputs` into (B, D), and D."""
    match inputs:
        case Images(channels, height, width):
            return OrderedDict(flatten=nn.Flatten()), channels * height * width
        case Tabular(numbers, ()):
            return OrderedDict(), numbers
        case Tabular(numbers, categories):
            return OrderedDict(one_hot=OneHot(inputs)), numbers + sum(categories) - len(categories)
    raise AssertionError(f"{inputs} cannot be flattened")


class Linear(nn.Sequential):
    def __init__(self, spec: Spec, design: Architecture) -> None:
        layers, features = flattening(spec.inputs)
        layers["output_linear"] = nn.Linear(features, spec.out_features)
        super().__init__(layers)


class MLP(nn.Sequential):
    def __init__(self, spec: Spec, design: Architecture) -> None:
        layers, features = flattening(spec.inputs)
        layers |= hidden_layers(features, design)
        layers["output_linear"] = nn.Linear(design.widths[-1], spec.out_features)
        super().__init__(layers)


class Skip(nn.Sequential):
    """x + layers(x)"""

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Parallel(nn.ModuleDict):
    """Gives every child the same input and joins their outputs side by side."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([child(x) for child in self.values()], dim=1)


class Residual(nn.Sequential):
    def __init__(self, spec: Spec, design: Architecture) -> None:
        width = design.widths[0]
        if set(design.widths) != {width}:
            raise UserError(
                f"model.width={list(design.widths)} does not suit model=residual, whose blocks "
                "add their input to their output. Give one width, and model.depth."
            )
        layers, features = flattening(spec.inputs)
        layers["input_linear"] = nn.Linear(features, width)
        for number in range(1, len(design.widths) + 1):
            layers[f"block{number}"] = Skip(dense_layers("hidden", width, width, design))
        layers["output_linear"] = nn.Linear(width, spec.out_features)
        super().__init__(layers)


class Branched(nn.Sequential):
    """Two stacks of hidden layers read the same input, and one output layer reads both."""

    def __init__(self, spec: Spec, design: Architecture) -> None:
        layers, features = flattening(spec.inputs)
        layers["branches"] = Parallel(
            {side: nn.Sequential(hidden_layers(features, design)) for side in ("left", "right")}
        )
        layers["output_linear"] = nn.Linear(2 * design.widths[-1], spec.out_features)
        super().__init__(layers)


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


linear, mlp, residual = Linear, MLP, Residual  # the builders, which take (spec, design)
