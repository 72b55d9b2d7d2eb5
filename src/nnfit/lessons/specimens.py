"""Small networks for the lessons to take apart."""

import torch
from torch import Tensor, nn

from nnfit.networks.build import build_network
from nnfit.networks.layers import ACTIVATIONS
from nnfit.recipe import Architecture, Choice
from nnfit.spec import Spec, Tabular, Target


def dense(*sizes: int, activation: Choice = "tanh") -> nn.Module:
    """A dense network of these sizes, as in dense(1, 13, 1). Two sizes give the linear model."""
    in_features, *hidden, out_features = sizes
    design = Architecture("mlp" if hidden else "linear", tuple(hidden), activation=activation)
    targets = tuple(Target(f"y{index}") for index in range(out_features))
    return build_network(design, Spec(Tabular(in_features), targets))


def linear(weight: Tensor, bias: Tensor) -> nn.Module:
    """The linear model with a given (out_features, in_features) weight."""
    network = dense(weight.shape[1], weight.shape[0])
    network.load_state_dict({"output_linear.weight": weight, "output_linear.bias": bias})
    return network.requires_grad_(False)


def tanh_neuron(weight: float, bias: float) -> nn.Sequential:
    affine = linear(torch.tensor([[weight]]), torch.tensor([bias]))
    return nn.Sequential(affine, ACTIVATIONS["tanh"]())


def span(start: float, stop: float) -> Tensor:
    """A batch of evenly spaced inputs: (B, 1)."""
    return torch.linspace(start, stop, 601)[:, None]


def slope(function: nn.Module, x: Tensor) -> Tensor:
    """The derivative at each row of x. Rows do not interact, so one backward pass gives all."""
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)[0]
