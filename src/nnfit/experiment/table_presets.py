"""Default recipes for a table, from its numbers of rows and columns."""

import math

from nnfit.experiment.presets import clamp
from nnfit.networks.dense import flattening
from nnfit.recipe import Architecture, Loss, ModelName, Optimizer, Recipe
from nnfit.spec import Spec

LM_WORK = 3e8  # rows x outputs x parameters^2: the cost of one step


def candidates(spec: Spec, rows: int, second_order: bool) -> list[Recipe]:
    """The recipes that cross-validation picks or blends among."""
    if len({bool(target.classes) for target in spec.targets}) > 1:
        return [first_order("multitask", spec, rows)]
    recipes = []
    if second_order and lm_width(spec, rows) >= 6:
        recipes.append(marquardt("mlp", spec, rows))
    if rows >= 100 or not recipes:
        recipes.append(first_order("embedded", spec, rows))
    return recipes


def preset(model: ModelName | None, optimizer: str, spec: Spec, rows: int) -> Recipe:
    model = model or ("multitask" if len(spec.targets) > 1 else "mlp")
    if optimizer == "lm":
        return marquardt(model, spec, rows)
    if optimizer == "lbfgs":
        return Recipe(
            Architecture(model, 16), Optimizer("lbfgs", 1, 1e-3), _loss(spec), max_epochs=20
        )
    return first_order(model, spec, rows)


def marquardt(model: ModelName, spec: Spec, rows: int) -> Recipe:
    width = max(lm_width(spec, rows), 2)
    return Recipe(
        Architecture(model, width), Optimizer("lm", lr=1.0), _loss(spec), max_epochs=150, replicas=3
    )


def lm_width(spec: Spec, rows: int) -> int:
    per_unit = flattening(spec.inputs)[1] + 1 + spec.out_features
    return min(int(math.sqrt(LM_WORK / rows / spec.out_features) / per_unit), 16)


def first_order(model: ModelName, spec: Spec, rows: int) -> Recipe:
    batch_size = clamp(rows // 8, 32, 256)
    return Recipe(
        Architecture(model, 128, 2, "silu"),
        Optimizer("adamw", lr=0.01, weight_decay=0.05),
        _loss(spec),
        schedule="one_cycle",
        max_epochs=100,
        batch_size=batch_size,
    )


def _loss(spec: Spec) -> Loss:
    return Loss("cross_entropy" if spec.targets[0].classes else "mse")
