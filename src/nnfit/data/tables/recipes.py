"""Default recipes for a table, from its numbers of rows and columns."""

import math

from msgspec.structs import replace

from nnfit.data.folds import KFOLD_UP_TO, REFIT_UP_TO
from nnfit.data.recipes import clamp
from nnfit.networks.dense import flattening
from nnfit.recipe import Architecture, Loss, ModelName, Optimizer, Recipe
from nnfit.spec import Spec

# One Levenberg-Marquardt step costs about rows x outputs x parameters^2 multiply-adds.
LM_STEP = 1.2e8
FEW_ROWS = 200  # below this, evidence-tuned networks leave wide ones nothing to add


def candidates(spec: Spec, rows: int, second_order: bool) -> list[Recipe]:
    """The recipes that cross-validation picks or blends among. The first is the safest alone."""
    if len({bool(target.classes) for target in spec.targets}) > 1:
        return [_stopping_early(for_model("multitask", spec, rows))]
    recipes = []
    if second_order and _lm_width(spec, rows) >= 6:
        wide = marquardt("mlp", spec, rows)
        if rows < FEW_ROWS:  # a nearly straight curve wants very few units
            recipes += [wide, marquardt("mlp", spec, rows, most=3)]
        else:
            recipes.append(replace(wide, patience=wide.max_epochs // 4))
    if rows >= FEW_ROWS or not recipes:
        smooth, rough = (for_model(model, spec, rows) for model in ("mlp", "embedded"))
        # Trained to the end, the rough network errs unlike the others, which is what a blend gains
        # from. On classes it would by then be far too sure of itself.
        recipes += [
            _stopping_early(smooth),
            _stopping_early(rough) if spec.targets[0].classes else rough,
        ]
    return recipes


def preset(model: ModelName | None, optimizer: str, spec: Spec, rows: int) -> Recipe:
    """For a run in which the user chose the model, the optimizer or the network's shape."""
    model = model or ("multitask" if len(spec.targets) > 1 else "mlp")
    if optimizer == "lm":
        return marquardt(model, spec, rows)
    if optimizer == "lbfgs":
        lbfgs = Optimizer("lbfgs", lr=1.0, weight_decay=1 / rows)
        return Recipe(Architecture(model, 16), lbfgs, _loss(spec), max_epochs=15)
    return for_model(model, spec, rows)


def marquardt(model: ModelName, spec: Spec, rows: int, most: int = 24) -> Recipe:
    width = clamp(_lm_width(spec, rows), 2, most)
    # Curves of one or two inputs are cheap to step, and often precise enough to repay many steps.
    is_curve = flattening(spec.inputs)[1] <= 2
    steps = (500 if rows >= FEW_ROWS else 250) if is_curve else 120
    design = Architecture(model, width, init="spread" if is_curve else "default")
    return Recipe(design, Optimizer("lm", lr=1.0), _loss(spec), max_epochs=steps, replicas=2)


def for_model(model: ModelName, spec: Spec, rows: int) -> Recipe:
    """`embedded` is for rough targets, with kinks and steps. The other models are smooth."""
    batch_size = clamp(rows // 8, 32, 256) if rows < 200_000 else 1024
    epochs = clamp(round(10_000 / math.sqrt(rows)), 5, 100)
    if model == "embedded":
        design = Architecture(model, 128, 2, "relu")
    else:
        design, epochs = Architecture(model, 64, 3, "silu"), math.ceil(0.6 * epochs)
    return Recipe(
        design,
        Optimizer(
            "adamw",
            lr=0.1 if model == "linear" else 0.01,
            weight_decay=0.0 if model == "linear" else 0.03,
            beta2=0.95,
        ),
        _loss(spec),
        schedule="one_cycle",
        max_epochs=max(epochs, math.ceil(400 / math.ceil(rows / batch_size))),
        batch_size=batch_size,
        replicas=2 if model == "embedded" and KFOLD_UP_TO < rows <= REFIT_UP_TO else 1,
    )


def _stopping_early(recipe: Recipe) -> Recipe:
    """Train to the end of the schedule, and keep the epoch with the lowest held-out loss."""
    return replace(recipe, patience=recipe.max_epochs)


def _lm_width(spec: Spec, rows: int) -> int:
    parameters = min(math.sqrt(LM_STEP / rows / spec.out_features), 200)
    return int(parameters / _per_unit(spec))


def _per_unit(spec: Spec) -> int:
    return flattening(spec.inputs)[1] + 1 + spec.out_features


def _loss(spec: Spec) -> Loss:
    return Loss("cross_entropy" if spec.targets[0].classes else "mse")
