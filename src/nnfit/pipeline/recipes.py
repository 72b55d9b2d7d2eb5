"""From a config to the recipes that a run trains. Whatever the user typed wins over a default."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from nnfit.config import Config
from nnfit.data import recipes as presets
from nnfit.data.dataset import Dataset
from nnfit.errors import UserError
from nnfit.networks.build import builder
from nnfit.recipe import Architecture, ModelName, Optimizer, OptimizerName, Recipe
from nnfit.spec import Tabular

# Each optimizer's own defaults, for when it is not the one that a preset was made for.
OPTIMIZERS: dict[OptimizerName, Optimizer] = {
    "sgd": Optimizer("sgd", lr=0.01, momentum=0.9),
    "adam": Optimizer("adam", lr=0.003),
    "adamw": Optimizer("adamw", lr=0.003, weight_decay=0.01),
    "rmsprop": Optimizer("rmsprop", lr=0.001, momentum=0.0, beta2=0.99),
    "lbfgs": Optimizer("lbfgs", lr=1.0),
    "lm": Optimizer("lm", lr=1.0),
}


def leaves_the_choice(config: Config) -> bool:
    """Whether the run may pick among recipes, the straight line among them."""
    shape = _typed(config.model, Architecture).keys() - {"init"}
    return config.optimizer.name == "auto" and not shape and not config.model.start_from


def recipes_for(config: Config, dataset: Dataset) -> list[Recipe]:
    spec, rows = dataset.spec, len(dataset.rows)
    model: ModelName | None = None if config.model.name == "auto" else config.model.name
    if config.model.source:
        model = "custom"
    if model:
        builder(model, spec.inputs)
    if not isinstance(spec.inputs, Tabular):
        defaults = [presets.preset(model or presets.default_model(spec.inputs), spec, rows)]
    elif config.data.name == "thermometer":
        defaults = [_for_thermometer(model or "mlp", config)]
    else:
        from nnfit.data.tables import recipes as table_presets  # the thermometer needs no pandas

        if leaves_the_choice(config):
            defaults = table_presets.candidates(spec, rows, second_order=_allows_lm(config))
        else:
            defaults = [table_presets.preset(model, config.optimizer.name, spec, rows)]
    return [_overridden(recipe, config) for recipe in defaults]


def _for_thermometer(model: ModelName, config: Config) -> Recipe:
    if config.optimizer.name not in ("sgd", "rmsprop"):
        return Recipe(Architecture(model))
    # Without momentum, the line needs the larger rate to arrive; a network overshoots at it.
    plain = replace(OPTIMIZERS[config.optimizer.name], momentum=0.0)
    return Recipe(Architecture(model), replace(plain, lr=0.01 if model == "linear" else 0.001))


def _allows_lm(config: Config) -> bool:
    tuned = _typed(config.optimizer, Optimizer) or config.data.batch_size
    plain = config.loss.name in ("auto", "mse", "bce", "cross_entropy")
    alone = config.trainer.devices * config.trainer.num_nodes == 1
    return plain and alone and not tuned and config.engine != "standard"


def _overridden(recipe: Recipe, config: Config) -> Recipe:
    design = _typed(config.model, Architecture)
    if config.activation.name != "auto":
        design["activation"] = config.activation.name
    if config.model.source:
        design["name"] = "custom"
    optimizer = recipe.optimizer
    if config.optimizer.name not in ("auto", optimizer.name):
        optimizer = OPTIMIZERS[config.optimizer.name]
    # These two take all rows at once, which only a table is small enough for.
    if optimizer.name in ("lbfgs", "lm") and config.data.name in ("thermometer", "table"):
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
        loss=replace(recipe.loss, **_typed(config.loss, type(recipe.loss))),
        **{key: value for key, value in typed.items() if value not in (None, "auto")},
    )
    if optimizer.name == "lm":
        _check_lm(recipe)
    return recipe


def _check_lm(recipe: Recipe) -> None:
    unsuited = {
        f"loss={recipe.loss.name}": recipe.loss.name not in ("mse", "bce", "cross_entropy"),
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
