"""A recipe: every choice that turns rows and a seed into a trained network.

A field of type `Choice` holds a built-in name or the user's code, as `nnfit.choices` describes.
"""

from typing import Literal

from msgspec import Struct

Choice = str
Norm = Literal["none", "batch", "layer", "instance", "group"]
Init = Literal["default", "xavier", "kaiming", "spread"]
Pool = Literal["max", "average", "adaptive"]


class Architecture(Struct, frozen=True):
    """With a `Spec`, enough to build the network again."""

    name: str = "mlp"
    width: int | tuple[int, ...] = 13
    depth: int = 1
    activation: Choice = "tanh"
    dropout: float = 0.0
    norm: Norm = "none"
    init: Init = "default"
    pool: Pool = "max"
    embedding: int = 8
    bidirectional: bool = True
    source: Choice | None = None  # the user's own network, whose name is "custom"

    @property
    def widths(self) -> tuple[int, ...]:
        """Units of each hidden layer."""
        return self.width if isinstance(self.width, tuple) else (self.width,) * self.depth

    @property
    def is_linear(self) -> bool:
        """Whether it has no hidden layer, a pretrained backbone aside."""
        return self.name == "linear" or not self.widths


class Optimizer(Struct, frozen=True):
    name: Choice = "adam"
    lr: float = 0.01
    weight_decay: float = 0.0
    momentum: float = 0.9  # Adam's first beta
    beta2: float = 0.999  # RMSprop's alpha

    @property
    def is_marquardt(self) -> bool:
        return self.name == "lm"

    @property
    def is_full_batch(self) -> bool:
        """Whether it takes all rows at once and finds its own step lengths."""
        return self.is_marquardt or self.name == "lbfgs"


class Loss(Struct, frozen=True):
    name: Choice = "mse"
    delta: float = 1.0  # where Huber turns linear
    alpha: float = 0.25  # focal weight of the positive class
    gamma: float = 2.0  # how strongly focal discounts easy rows
    class_weights: tuple[float, ...] = ()  # one per class; none: every row counts alike


class Recipe(Struct, frozen=True):
    architecture: Architecture = Architecture()
    optimizer: Optimizer = Optimizer()
    loss: Loss = Loss()
    schedule: Choice = "constant"
    max_epochs: int = 5000
    batch_size: int | None = None  # None: all rows at once
    gradient_clip_val: float | None = None
    patience: int | None = None  # epochs without a better held-out loss before stopping
    replicas: int = 1  # networks from different seeds, averaged
    averaging: float = 0.0  # the share of the steps so far over which the kept weights are averaged
    keeps_folds: bool = False  # whether the folds' networks join the kept ones in the model
