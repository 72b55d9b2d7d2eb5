"""The checked form of a composed config. `None` leaves a value to be chosen for the data."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from nnfit import recipe
from nnfit.choices import is_code, paths_of
from nnfit.config.data import Data
from nnfit.config.types import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Section,
    Seed,
    Share,
    Width,
    Widths,
)


class ModelConfig(Section, frozen=True):
    name: str
    width: Width | Widths | None = None
    depth: Annotated[int, Meta(ge=1, le=256)] | None = None
    dropout: Share | None = None
    norm: recipe.Norm | None = None
    init: recipe.Init | None = None
    pool: recipe.Pool | None = None
    embedding: Width | None = None
    bidirectional: bool | None = None
    source: str | None = None
    replicas: Annotated[int, Meta(ge=1, le=256)] | None = None
    start_from: str | None = None
    freeze: tuple[str, ...] | str = ()
    backbone: str | None = None
    finetune: Annotated[int, Meta(ge=0)] | Literal["all"] | None = None
    backbone_rate: Positive | None = None


class Chosen(Section, frozen=True):
    name: recipe.Choice


class OptimizerConfig(Chosen, frozen=True):
    lr: Positive | None = None
    weight_decay: NonNegative | None = None
    momentum: Share | None = None
    beta2: Share | None = None


class LossConfig(Chosen, frozen=True):
    delta: Positive | None = None
    alpha: Fraction | None = None
    gamma: NonNegative | None = None
    class_weights: tuple[Positive, ...] | None = None


class Accelerator(Section, frozen=True):
    name: Literal["auto", "cpu", "gpu", "mps"]


class Validation(Section, frozen=True):
    name: Literal["auto", "none", "holdout", "kfold", "loo"]
    folds: Annotated[int, Meta(ge=2, le=100)] | None = None
    share: Fraction | None = None
    refit: bool = True
    seed: Seed = 0
    independent: bool = False


class ThresholdConfig(Section, frozen=True):
    """When a class is predicted, chosen on held-out rows. With nothing set, the likeliest is."""

    recall: Fraction | None = None  # find at least this share of the class
    precision: Fraction | None = None  # at least this share of its predictions are right
    cost: Positive | None = None  # a miss costs this many false alarms
    label: str | int | float | bool | None = None  # the class; by default the rarest


class TrainerConfig(Section, frozen=True):
    max_epochs: Count | None = None
    patience: Count | None = None
    gradient_clip_val: Positive | None = None
    precision: Literal["auto", "bf16", 32, 64] = "auto"
    compile: bool | Literal["auto"] = "auto"
    devices: Count = 1
    num_nodes: Count = 1
    record: bool = True
    checkpoint_seconds: NonNegative = 30.0
    flags: dict[str, Any] = {}  # the section's other keys, for Lightning's Trainer


class Config(Section, frozen=True):
    data: Data
    model: ModelConfig
    activation: Chosen
    optimizer: OptimizerConfig
    schedule: Chosen
    loss: LossConfig
    accelerator: Accelerator
    validation: Validation
    trainer: TrainerConfig
    engine: Literal["auto", "stacked", "standard"]
    seed: Seed
    resume: str | None = None
    threshold: ThresholdConfig = ThresholdConfig()
    callbacks: dict[str, recipe.Choice] = {}
    logger: dict[str, recipe.Choice] = {}

    @property
    def named_code(self) -> str:
        """The classes that the user has named, and that a stored model may therefore import."""
        choices = (self.model.source or "", self.activation.name, self.data.name)
        return ",".join(path for choice in choices if is_code(choice) for path in paths_of(choice))
