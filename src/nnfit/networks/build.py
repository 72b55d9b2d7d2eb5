"""From a model's name to its network."""

from collections.abc import Callable

from torch import nn

from nnfit.errors import UserError
from nnfit.networks import convolutional, custom, dense, embedded, recommender, sequence
from nnfit.networks.layers import initialize_
from nnfit.recipe import Architecture, ModelName
from nnfit.spec import Images, Inputs, Pairs, Spec, Tabular, Tokens

Builder = Callable[[Spec, Architecture], nn.Module]

_DENSE: dict[ModelName, Builder] = {
    "linear": dense.Linear,
    "mlp": dense.MLP,
    "residual": dense.Residual,
    "branched": dense.Branched,
}
_NETWORKS: dict[type, dict[ModelName, Builder]] = {
    Tabular: {**_DENSE, "multitask": dense.Multitask, "embedded": embedded.Embedded},
    Images: {
        "cnn": convolutional.CNN,
        "deep_cnn": convolutional.DeepCNN,
        "resnet": convolutional.ResNet,
        "inception": convolutional.Inception,
        **_DENSE,
    },
    Tokens: {
        "cnn": sequence.TextCNN,
        "rnn": sequence.Recurrent,
        "lstm": sequence.Recurrent,
        "gru": sequence.Recurrent,
    },
    Pairs: {"recommender": recommender.Recommender},
}


def builder(name: ModelName, inputs: Inputs) -> Builder:
    choices = _NETWORKS[type(inputs)] | {"custom": custom.build}
    if name not in choices:
        raise UserError(f"model={name} does not fit this data. Choose from: {', '.join(choices)}.")
    return choices[name]


def build_network(design: Architecture, spec: Spec) -> nn.Module:
    """A new network, with weights drawn from torch's global generator."""
    network = builder(design.name, spec.inputs)(spec, design)
    initialize_(network, design.init)
    return network
