"""From a config to the recipes that a run trains. Whatever the user typed wins over a default."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from nnfit.choices import is_code
from nnfit.config import Config
from nnfit.data.dataset import Dataset
from nnfit.data.sources import Source, Wishes
from nnfit.engines.stacked import missing_api
from nnfit.engines.stacked.stacks import is_pure_activation
from nnfit.errors import UserError
from nnfit.networks.build import network_class
from nnfit.optim.optimizers import defaults_of
from nnfit.pipeline.trainer import needs_trainer
from nnfit.recipe import Architecture, Loss, Optimizer, Recipe

LM_LOSSES = ("mse", "bce", "cross_entropy")
_SECTIONS = {"architecture": "model", "optimizer": "optimizer", "loss": "loss"}
_KEYS = {"schedule": "schedule", "batch_size": "data.batch_size", "replicas": "model.replicas"}


def leaves_the_choice(config: Config) -> bool:
    """Whether the run may pick among recipes, the straight line among them."""
    shape = _typed(config.model, Architecture).keys() - {"init"}
    return config.optimizer.name == "auto" and not shape and not config.model.start_from


def recipes_for(
    config: Config, dataset: Dataset, source: Source, inherited: Architecture | None = None
) -> list[Recipe]:
    """`inherited` is the design of the network in `model.start_from`."""
    model, optimizer = (
        None if each.name == "auto" else each.name for each in (config.model, config.optimizer)
    )
    if inherited:
        model = inherited.name
    elif model and not config.model.source:
        network_class(model, dataset.encoder.inputs)  # refuses one that does not fit
    may_choose = leaves_the_choice(config)
    second_order = may_choose and dataset.encoder.inputs.is_light and _allows_lm(config)
    wishes = Wishes(model, optimizer, may_choose, second_order)
    recipes = source.recipes(dataset, wishes)
    if inherited:  # replicas would all start from the same weights
        recipes = [replace(recipe, architecture=inherited, replicas=1) for recipe in recipes]
    return [_overridden(recipe, config, dataset) for recipe in recipes]


def _allows_lm(config: Config) -> bool:
    tuned = _typed(config.optimizer, Optimizer) or config.data.batch_size
    plain = config.loss.name in ("auto", *LM_LOSSES) and not is_code(config.schedule.name)
    alone = config.trainer.devices * config.trainer.num_nodes == 1
    may_stack = config.engine != "standard" and not needs_trainer(config)
    may_stack &= not is_code(config.activation.name) or is_pure_activation(config.activation.name)
    has_float64 = config.accelerator.name != "mps"
    return plain and alone and may_stack and has_float64 and not tuned and not missing_api()


def _overridden(recipe: Recipe, config: Config, dataset: Dataset) -> Recipe:
    design = _typed(config.model, Architecture)
    if "width" in design and not recipe.architecture.depth:  # a linear head
        design.setdefault("depth", 1)
    if config.activation.name != "auto":
        design["activation"] = config.activation.name
    optimizer = recipe.optimizer
    if config.optimizer.name not in ("auto", optimizer.name):
        optimizer = defaults_of(config.optimizer.name)
    if optimizer.is_full_batch and dataset.encoder.inputs.is_light:
        recipe = replace(recipe, batch_size=None, schedule="constant")
    if config.validation.name == "none":
        recipe = replace(recipe, patience=None)
    typed = {
        "schedule": config.schedule.name,
        "batch_size": config.data.batch_size,
        "replicas": config.model.replicas,
        **_typed(config.trainer, Recipe),
    }
    recipe = replace(
        recipe,
        architecture=replace(recipe.architecture, **design),
        optimizer=replace(optimizer, **_typed(config.optimizer, Optimizer)),
        loss=replace(recipe.loss, **_typed(config.loss, Loss)),
        **{key: value for key, value in typed.items() if value not in (None, "auto")},
    )
    if optimizer.is_marquardt:
        _check_lm(recipe)
    return recipe


def _check_lm(recipe: Recipe) -> None:
    unsuited = {
        f"loss={recipe.loss.name}": recipe.loss.name not in LM_LOSSES,
        "model.dropout": recipe.architecture.dropout,
        "data.batch_size": recipe.batch_size,
    }
    if found := [key for key, holds in unsuited.items() if holds]:
        raise UserError(
            "optimizer=lm solves for squared error or cross-entropy on all rows at once, so it "
            f"cannot go with {' or '.join(found)}. Leave that out, or use optimizer=adamw."
        )


def _typed(section: Struct, kind: type[Struct]) -> dict[str, Any]:
    """The values that `section` gives for fields of `kind`."""
    given = asdict(section).items()
    return {k: v for k, v in given if k in kind.__struct_fields__ and v not in (None, "auto")}


@lru_cache(maxsize=256)
def as_text(recipe: Recipe) -> str:
    """Every value of a recipe, under the key that sets it."""
    rest = msgspec.to_builtins(recipe)
    sections = {group: rest.pop(field) for field, group in _SECTIONS.items()}
    settings = {"activation": sections["model"].pop("activation")}
    for group, values in sections.items():
        settings |= {group if key == "name" else f"{group}.{key}": v for key, v in values.items()}
    settings |= {_KEYS.get(key, f"trainer.{key}"): value for key, value in rest.items()}
    return " ".join(f"{key}={_written(value)}" for key, value in settings.items())


def _written(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
