"""Default recipes for a table, from its numbers of rows and columns."""

import math

import torch
from msgspec.structs import replace

from nnfit.data.dataset import Dataset
from nnfit.data.folds import KFOLD_UP_TO, REFIT_UP_TO, TEN_FOLDS_UP_TO, spread
from nnfit.data.recipes import clamp
from nnfit.networks.binned import MOST_BINS
from nnfit.networks.dense import flattening
from nnfit.recipe import Architecture, Loss, Optimizer, Recipe
from nnfit.spec import Spec

# One Levenberg-Marquardt step costs about rows x outputs x parameters^2 multiply-adds.
LM_STEP = 1.2e8
FEW_ROWS = 200  # below this, evidence-tuned networks leave wide ones nothing to add to a curve
CURVE_INPUTS = 2
CURVES = {"polynomial": 3, "cycles": 2, "exponentials": 2}  # and their widths, if none is given
FINE_BINS, COARSE_BINS = 24, 4  # of a number
MOST_RAMPS = 768  # of all numbers together
EFFORT = 70_000  # epochs, times the square root of rows x features
MANY_FEATURES = 256  # inputs and ramps, past which a wide network takes too long
MOST_FEATURES = 1_800  # from which a network is very narrow
SMALL_TABLE = 2_000  # rows
NARROW_TABLE = 12  # inputs, with categories spread over their levels
SPECTRUM = 40  # numbers, from which principal components are tried


def candidates(dataset: Dataset, second_order: bool) -> list[Recipe]:
    """The recipes that cross-validation picks or blends among. The first is the safest alone."""
    spec, rows = dataset.spec, len(dataset.rows)
    if len({bool(target.classes) for target in spec.targets}) > 1:
        recipe = for_model("multitask", spec, rows)
        return [replace(recipe, patience=recipe.max_epochs)]
    features, is_small = flattening(spec.inputs)[1], rows <= SMALL_TABLE
    suits_lm = second_order and _lm_width(spec, rows, features) >= 6
    # Levenberg-Marquardt wins on precise quantities and on curves, and else seldom on classes.
    if suits_lm and (features <= CURVE_INPUTS or _may_be_precise(spec)):
        wide = marquardt("mlp", spec, rows)
        if rows < FEW_ROWS and features <= CURVE_INPUTS:  # a nearly straight one wants few units
            return [wide, marquardt("mlp", spec, rows, most=3)]
        if is_small or features <= CURVE_INPUTS:
            recipes = [replace(wide, patience=wide.max_epochs // 4), binned(dataset)]
        else:
            recipes = [_in_an_ensemble(wide), binned(dataset)]
        if features <= CURVE_INPUTS:
            return recipes
        # Trained to the end, `embedded` errs unlike the others, which is what a blend gains from.
        return [*recipes, for_model("embedded", spec, rows) if is_small else smooth(dataset)]
    recipes = [binned(dataset), smooth(dataset)]
    if second_order and is_small and not spec.targets[0].classes:
        if suits_lm:
            return [_in_an_ensemble(marquardt("mlp", spec, rows)), *recipes]
        if spec.inputs.numbers >= SPECTRUM:
            return [*recipes, _in_an_ensemble(projected(spec, rows))]
    return recipes


def _may_be_precise(spec: Spec) -> bool:
    """A quantity of few inputs, as experiments and simulations give, repays a closer fit."""
    return flattening(spec.inputs)[1] <= NARROW_TABLE and not spec.targets[0].classes


def preset(model: str | None, optimizer: str, dataset: Dataset) -> Recipe:
    """For a run in which the user chose the model, the optimizer or the network's shape."""
    spec, rows = dataset.spec, len(dataset.rows)
    model = model or ("multitask" if len(spec.targets) > 1 else "mlp")
    if model == "projected" and optimizer in ("auto", "lm"):
        return projected(spec, rows)
    if optimizer == "lm":
        return marquardt(model, spec, rows)
    if model in CURVES and optimizer in ("auto", "lbfgs"):  # they start out fitted
        lbfgs = Optimizer("lbfgs", lr=1.0)
        return Recipe(Architecture(model, CURVES[model]), lbfgs, _loss(spec), max_epochs=5)
    if model in ("binned", "smooth") and optimizer != "lbfgs":
        return binned(dataset) if model == "binned" else smooth(dataset)
    if optimizer == "lbfgs":
        lbfgs = Optimizer("lbfgs", lr=1.0, weight_decay=1 / rows)
        return Recipe(Architecture(model, 16), lbfgs, _loss(spec), max_epochs=15)
    return for_model(model, spec, rows)


def binned(dataset: Dataset) -> Recipe:
    """For rough targets, with steps, kinks and columns that do not matter."""
    spec, rows = dataset.spec, len(dataset.rows)
    if _may_be_precise(spec):
        bins = _bins_wanted(dataset, min(MOST_BINS, MANY_FEATURES // (spec.inputs.numbers + 1)))
        design = Architecture("binned", 128, 2, "relu", embedding=bins)
        return _averaged(design, dataset, lr=0.004, batch_size=128, weight_decay=0.2)
    design = Architecture("binned", 64, 2, "relu", embedding=_bins_wanted(dataset, FINE_BINS))
    if rows > KFOLD_UP_TO:  # over so many steps, a light decay is restraint enough
        return _averaged(design, dataset, lr=0.003, batch_size=128, weight_decay=0.15)
    # Twice the width with dropout is a little better, where there is time for it.
    if rows <= TEN_FOLDS_UP_TO:
        design = replace(design, width=128, dropout=0.3)
    elif _features(design, spec) <= MANY_FEATURES:
        design = replace(design, width=128, dropout=0.1)
    return _averaged(design, dataset, lr=0.003, batch_size=128, weight_decay=0.5)


def smooth(dataset: Dataset) -> Recipe:
    """For targets that bend gently with many inputs at once."""
    depth = 3 if _may_be_precise(dataset.spec) else 2
    design = Architecture("smooth", 64, depth, "silu", embedding=_bins_wanted(dataset, COARSE_BINS))
    return _averaged(design, dataset, lr=0.004, batch_size=256, weight_decay=0.5)


def _averaged(
    design: Architecture, dataset: Dataset, lr: float, batch_size: int, weight_decay: float
) -> Recipe:
    """A constant rate with a moving average of the weights, which can stop well at any time."""
    spec, rows = dataset.spec, len(dataset.rows)
    features = min(_features(design, spec), MOST_FEATURES)
    if features == MOST_FEATURES:  # a spectrum, on which a step costs most and gains least
        design = replace(design, width=24, dropout=0.0)
    if rows > 8_000:
        batch_size = 256 if rows < 200_000 else 1024
    batch_size = clamp(rows // 6, 16, batch_size)
    steps = math.ceil(rows / batch_size)  # of an epoch
    epochs = clamp(round(EFFORT / math.sqrt(rows * (features + 128))), 4, 80)
    epochs = max(epochs, math.ceil(400 / steps))
    patience = max(epochs / 8, 70 / steps, 5)
    if _may_be_precise(spec):
        epochs, patience = math.ceil(1.25 * epochs), 2 * patience
    return Recipe(
        design,
        Optimizer("adamw", lr, weight_decay, beta2=0.95),
        _loss(spec),
        max_epochs=epochs,
        batch_size=batch_size,
        patience=math.ceil(patience),
        replicas=2 if KFOLD_UP_TO < rows <= REFIT_UP_TO else 1,  # a holdout has only one fold
        averaging=0.1,
        keeps_folds=True,
    )


def _features(design: Architecture, spec: Spec) -> int:
    return flattening(spec.inputs)[1] + spec.inputs.numbers * design.embedding


def _bins_wanted(dataset: Dataset, most: int) -> int:
    """The ramps for each number, on average, that give each up to `most`. A flag needs none."""
    rows, scaler = spread(torch.arange(len(dataset.rows)), 1024), dataset.encoder.scaler()
    scaler.fit(dataset.rows.inputs, rows)
    numbers = scaler(dataset.rows.inputs[rows])[:, : dataset.spec.inputs.numbers]
    steps = (numbers.sort(dim=0).values.diff(dim=0) > 0).sum(dim=0)
    wanted = int(steps[steps > 1].clamp(max=most).sum())
    count = max(len(steps), 1)
    return min(math.ceil(wanted / count), MOST_RAMPS * most // FINE_BINS // count)


def projected(spec: Spec, rows: int) -> Recipe:
    """For spectra, and other small tables of many numbers that move together."""
    components = clamp(rows // 8, 2, 16)
    width = clamp(_lm_width(spec, rows, components), 2, 4)
    design = Architecture("projected", width, embedding=components)
    return Recipe(design, Optimizer("lm", lr=1.0), _loss(spec), max_epochs=80)


def _in_an_ensemble(recipe: Recipe) -> Recipe:
    """The folds' networks stand in for replicas, and hopeless training ends early."""
    return replace(recipe, replicas=1, keeps_folds=True, patience=20)


def marquardt(model: str, spec: Spec, rows: int, most: int = 24) -> Recipe:
    features = flattening(spec.inputs)[1]
    width = clamp(_lm_width(spec, rows, features), 2, most)
    # Curves of one or two inputs are cheap to step, and often precise enough to repay many steps.
    is_curve = features <= CURVE_INPUTS
    steps = (500 if rows >= FEW_ROWS else 250) if is_curve else 120
    design = Architecture(model, width, init="spread" if is_curve else "default")
    return Recipe(design, Optimizer("lm", lr=1.0), _loss(spec), max_epochs=steps, replicas=2)


def for_model(model: str, spec: Spec, rows: int) -> Recipe:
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


def _lm_width(spec: Spec, rows: int, features: int) -> int:
    parameters = min(math.sqrt(LM_STEP / rows / spec.out_features), 200)
    return int(parameters / (features + 1 + spec.out_features))


def _loss(spec: Spec) -> Loss:
    return Loss("cross_entropy" if spec.targets[0].classes else "mse")
