"""What a config can choose, by name, and how a choice of the user's own code is written down.

A choice is text: a name from these tables, such as `tanh`, or the path of a class with its
arguments as JSON, such as `torch.nn.LeakyReLU {"negative_slope": 0.2}`. So a recipe stays plain
data, which can be hashed, stored and shown without importing anything.
"""

import json
from collections.abc import Mapping
from typing import Any

from nnfit.spec import Features, Images, Pairs, Tabular, Tokens, TunedImages, TunedTokens


def _within(module: str, *functions: str, **classes: str) -> dict[str, str]:
    members = {name: name for name in functions} | classes
    return {name: f"{module}.{member}" for name, member in members.items()}


_DENSE = _within("nnfit.networks", linear="Linear", mlp="MLP", residual="Residual")
_DENSE |= _within("nnfit.networks.dense", branched="Branched")

# By the kind of input. Each is built by `from_spec(spec, design)`, or else by its constructor.
NETWORKS: dict[type, dict[str, str]] = {
    Tabular: _DENSE
    | _within("nnfit.networks.dense", multitask="Multitask")
    | _within("nnfit.networks.embedded", embedded="Embedded")
    | _within("nnfit.networks.binned", binned="Binned", smooth="Smooth")
    | _within("nnfit.networks.projected", projected="Projected")
    | _within("nnfit.networks.curves", polynomial="Polynomial", cycles="Cycles")
    | _within("nnfit.networks.curves", exponentials="Exponentials"),
    Images: _within("nnfit.networks.convolutional", cnn="CNN", deep_cnn="DeepCNN")
    | _within("nnfit.networks.convolutional", resnet="ResNet", inception="Inception")
    | _DENSE,
    Tokens: _within("nnfit.networks.sequence", cnn="TextCNN", rnn="RNN", lstm="LSTM", gru="GRU"),
    Pairs: _within("nnfit.networks.recommender", recommender="Recommender"),
} | dict.fromkeys(
    (Features, TunedImages, TunedTokens),
    _within("nnfit.networks.pretrained", pretrained="Pretrained"),
)
ACTIVATIONS = (
    _within("torch.nn", tanh="Tanh", hardtanh="Hardtanh", sigmoid="Sigmoid", softplus="Softplus")
    | _within("torch.nn", relu="ReLU", leaky_relu="LeakyReLU", gelu="GELU", silu="SiLU")
    | _within("nnfit.networks.layers", identity="PassThrough")
)
OPTIMIZERS = _within("nnfit.optim.optimizers", "sgd", "adam", "adamw", "rmsprop", "lbfgs")
OPTIMIZERS |= _within("nnfit.optim.marquardt", lm="LevenbergMarquardt")
SCHEDULES = _within(
    "nnfit.optim.schedules", "constant", "cosine", "one_cycle", "step", "exponential"
)
LOSSES = _within(
    "nnfit.objectives.losses", "mse", "mae", "huber", "cross_entropy", "focal", bce="cross_entropy"
)
SOURCES = {
    "thermometer": "nnfit.data.thermometer.ThermometerSource",
    "table": "nnfit.data.tables.source.TableSource",
    "images": "nnfit.data.images.source.ImageSource",
    "text": "nnfit.data.text.source.TextSource",
    "ratings": "nnfit.data.ratings.source.RatingsSource",
}

# Each config group's (name, path) pairs.
BUILT_IN = {
    "model": [pair for table in NETWORKS.values() for pair in table.items()],
    "activation": [*ACTIVATIONS.items()],
    "optimizer": [*OPTIMIZERS.items()],
    "schedule": [*SCHEDULES.items()],
    "loss": [*LOSSES.items()],
    "data": [*SOURCES.items()],
}


def is_code(choice: str) -> bool:
    """Whether the choice is a path to import, and no built-in name."""
    return "." in choice or ":" in choice


def as_choice(path: str, arguments: Mapping[str, Any]) -> str:
    return f"{path} {json.dumps(arguments, ensure_ascii=False, default=str)}" if arguments else path


def parsed(choice: str) -> tuple[str, dict[str, Any]]:
    """The path and the arguments that `as_choice` joined."""
    path, _, arguments = choice.partition(" ")
    return path, json.loads(arguments or "{}")


def paths_of(choice: str) -> list[str]:
    """All that a choice would import: its own path, and each `_target_` among its arguments."""
    path, _, arguments = choice.partition(" ")
    mappings: list[dict[str, Any]] = []
    json.loads(arguments or "{}", object_hook=mappings.append)
    return [path, *(str(each["_target_"]) for each in mappings if "_target_" in each)]
