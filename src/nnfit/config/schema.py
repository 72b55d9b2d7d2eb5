"""The checked form of a composed config. `None` leaves a value to be chosen for the data."""

import math
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, inspect

from nnfit import recipe
from nnfit.config.data import Data
from nnfit.config.types import Count, NonNegative, Positive, Section, Seed, Share, Width, Widths
from nnfit.errors import UserError


class Model(Section, frozen=True):
    name: recipe.ModelName | Literal["auto"]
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


class Activation(Section, frozen=True):
    name: recipe.Activation | Literal["auto"]


class Optimizer(Section, frozen=True):
    name: recipe.OptimizerName | Literal["auto"]
    lr: Positive | None = None
    weight_decay: NonNegative | None = None
    momentum: Share | None = None
    beta2: Share | None = None


class Schedule(Section, frozen=True):
    name: recipe.Schedule | Literal["auto"]


class Loss(Section, frozen=True):
    name: recipe.LossName | Literal["auto"]
    delta: Positive | None = None
    alpha: Annotated[float, Meta(gt=0, lt=1)] | None = None
    gamma: NonNegative | None = None
    class_weights: tuple[Positive, ...] | None = None


class Accelerator(Section, frozen=True):
    name: Literal["auto", "cpu", "gpu", "mps"]


class Validation(Section, frozen=True):
    name: Literal["auto", "none", "holdout", "kfold", "loo"]
    folds: Annotated[int, Meta(ge=2, le=100)] | None = None
    share: Annotated[float, Meta(gt=0, lt=1)] | None = None
    refit: bool = True
    seed: Seed = 0


class Trainer(Section, frozen=True):
    max_epochs: Count | None = None
    patience: Count | None = None
    gradient_clip_val: Positive | None = None
    precision: Literal["auto", "bf16", 32, 64] = "auto"
    compile: bool | Literal["auto"] = "auto"
    devices: Count = 1
    num_nodes: Count = 1
    record: bool = True
    checkpoint_seconds: NonNegative = 30.0


class Config(Section, frozen=True):
    data: Data
    model: Model
    activation: Activation
    optimizer: Optimizer
    schedule: Schedule
    loss: Loss
    accelerator: Accelerator
    validation: Validation
    trainer: Trainer
    engine: Literal["auto", "stacked", "standard"]
    seed: Seed
    resume: str | None = None


def check(tree: dict[str, Any]) -> Config:
    """Turn a resolved config into a `Config`, or say which key is wrong and what it allows."""
    try:
        return msgspec.convert(tree, Config)
    except msgspec.ValidationError as error:
        place = re.search(r"at `\$\.([\w.]+)", str(error))
        path = place[1].split(".") if place else []
        value: Any = tree
        kind: Any = inspect.type_info(Config)
        for key in path:
            value = value[key]
            kind = next(field.type for field in kind.fields if field.name == key)
        if isinstance(kind, inspect.StructType):
            keys = ", ".join(field.name for field in kind.fields)
            if unknown := re.search("unknown field `(.*?)`", str(error)):
                key = ".".join([*path, unknown[1]])
                raise UserError(f"{key} is not a setting here. Choose from: {keys}.") from None
            raise UserError(f"{error}. Its keys are: {keys}.") from None
        raise UserError(
            f"{'.'.join(path)}={value} is not allowed. Give {_allowed(kind)}."
        ) from None


def _allowed(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType(types):
            given = [each for each in types if not isinstance(each, inspect.NoneType)]
            single = [each for each in given if not isinstance(each, inspect.VarTupleType)]
            if single and single != given:
                return ", or ".join([*map(_allowed, single), "a list of those"])
            return ", or ".join(map(_allowed, given))
        case inspect.LiteralType(values):
            return "one of: " + ", ".join(map(str, values))
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            bounds = {"above": kind.gt, "at least": kind.ge, "below": kind.lt, "at most": kind.le}
            said = (f"{word} {math.floor(n):,}" for word, n in bounds.items() if n is not None)
            return f"{noun} {' and '.join(said)}".strip()
        case inspect.VarTupleType(item_type=items):
            return f"a list in [brackets], each item {_allowed(items)}"
        case inspect.DictType(value_type=values):
            return f"a mapping whose values are {_allowed(values)}"
        case inspect.BoolType():
            return "true or false"
    return "text"
