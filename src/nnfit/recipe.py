"""A recipe: every choice that turns rows and a seed into a trained network."""

from typing import Literal

from msgspec import Struct

ModelName = Literal[
    "linear", "mlp", "residual", "branched", "multitask", "embedded",
    "cnn", "deep_cnn", "resnet", "inception", "rnn", "lstm", "gru", "recommender", "custom",
]  # fmt: skip
Activation = Literal[
    "tanh", "hardtanh", "sigmoid", "softplus", "relu", "leaky_relu", "gelu", "silu", "identity"
]
Norm = Literal["none", "batch", "layer", "instance", "group"]
Init = Literal["default", "xavier", "kaiming", "spread"]
Pool = Literal["max", "average", "adaptive"]
OptimizerName = Literal["sgd", "adam", "adamw", "rmsprop", "lbfgs", "lm"]
Schedule = Literal["constant", "cosine", "one_cycle", "step", "exponential"]
LossName = Literal["mse", "mae", "huber", "bce", "cross_entropy", "focal"]


class Architecture(Struct, frozen=True):
    """With a `Spec`, enough to build the network again."""

    name: ModelName = "mlp"
    width: int | tuple[int, ...] = 13
    depth: int = 1
    activation: Activation = "tanh"
    dropout: float = 0.0
    norm: Norm = "none"
    init: Init = "default"
    pool: Pool = "max"
    embedding: int = 8
    bidirectional: bool = True
    source: str | None = None  # a custom network's class, as module.Class

    @property
    def widths(self) -> tuple[int, ...]:
        """Units of each hidden layer."""
        return self.width if isinstance(self.width, tuple) else (self.width,) * self.depth


class Optimizer(Struct, frozen=True):
    name: OptimizerName = "adam"
    lr: float = 0.01
    weight_decay: float = 0.0
    momentum: float = 0.9  # Adam's first beta
    beta2: float = 0.999  # RMSprop's alpha


class Loss(Struct, frozen=True):
    name: LossName = "mse"
    delta: float = 1.0  # where Huber turns linear
    alpha: float = 0.25  # focal weight of the positive class
    gamma: float = 2.0  # how strongly focal discounts easy rows
    class_weights: tuple[float, ...] = ()  # one per class; none: every row counts alike


class Recipe(Struct, frozen=True):
    architecture: Architecture = Architecture()
    optimizer: Optimizer = Optimizer()
    loss: Loss = Loss()
    schedule: Schedule = "constant"
    max_epochs: int = 5000
    batch_size: int | None = None  # None: all rows at once
    gradient_clip_val: float | None = None
    patience: int | None = None  # epochs without a better held-out loss before stopping
    replicas: int = 1  # networks from different seeds, averaged
