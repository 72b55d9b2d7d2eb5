"""From trained ensembles to one model: their networks, the line and a curve, blended."""

from copy import deepcopy
from typing import NamedTuple

from torch import Tensor

from nnfit.data.dataset import Scaler
from nnfit.data.folds import Fold, Split
from nnfit.data.sources import source_of
from nnfit.engines.logbook import Logbook, Weights
from nnfit.evaluation.blending import Jury, blend
from nnfit.evaluation.curves import best_curve
from nnfit.evaluation.gain import is_clearly_lower
from nnfit.inference.model import Model, Part
from nnfit.objectives.scores import row_losses
from nnfit.pipeline.plan import Plan
from nnfit.recipe import Architecture, Recipe

MOST_FOLDS = 5  # whose networks join the model. More would add size, and little else
FEW_UNITS = 10  # held-out set points or groups, among which a network can win by luck
COMPACT = 1_000  # parameters


class Candidate(NamedTuple):
    name: str
    design: Architecture
    networks: list[tuple[Fold, Weights]]
    held_out: Tensor | None


class Blend(NamedTuple):
    model: Model
    held_out: Tensor | None  # predictions that the choice of the blend did not flatter
    book: Logbook  # of the ensemble with the largest share
    notes: list[str]


def assemble(plan: Plan, books: list[Logbook]) -> Blend:
    split = plan.problem.split
    candidates = [_trained(book) for book in books]
    if split.folds and plan.may_choose_line:
        candidates = _with_simple_fits(plan, candidates)
    shares, held_out, notes = [1.0], candidates[0].held_out, []
    if len(candidates) > 1:
        predictions = [each.held_out for each in candidates if each.held_out is not None]
        shares, held_out = blend(predictions, Jury.of(split))
        pairs = zip(shares, candidates, strict=True)
        listed = "; ".join(f"{share:.0%} {each.name}" for share, each in pairs)
        notes.append(f"Chosen by {split.name} validation: {listed}.")
    by_design = {each.design: share for share, each in zip(shares, candidates, strict=True)}
    book = max(books, key=lambda book: by_design.get(book.ensemble.recipe.architecture, 0))
    return Blend(_model(split, candidates, shares, book), held_out, book, notes + _ending(book))


def describe(recipe: Recipe) -> str:
    design = recipe.architecture
    shape = "" if design.is_linear else " " + "-".join(map(str, design.widths))
    copies = f"{recipe.replicas} x " if recipe.replicas > 1 else ""
    return f"{copies}{design.name}{shape} by {recipe.optimizer.name}"


def _trained(book: Logbook) -> Candidate:
    recipe, split = book.ensemble.recipe, book.ensemble.split
    folds = [split.kept]
    if recipe.keeps_folds and split.times is None:  # folds of the past lack the latest rows
        # A fold that holds out a whole set point or group knows too little of it.
        joining = [f for f in split.folds if f is not split.kept and not _has_few_units(split)]
        folds += joining[:MOST_FOLDS]
    networks = [(fold, weights) for fold in folds for weights in book.weights_of(fold)]
    held_out = book.held_out_predictions() if split.folds else None
    return Candidate(describe(recipe), recipe.architecture, networks, held_out)


def _with_simple_fits(plan: Plan, trained: list[Candidate]) -> list[Candidate]:
    """Add the baseline, and a curve where one suits. They come first, and so win ties. Where a
    network is a risk or a burden, it takes part only if it is clearly better than the rest."""
    split, baseline, simple = plan.problem.split, plan.problem.baseline, []
    if line := baseline.kept.weights:
        design = Architecture("linear")
        simple.append(Candidate(baseline.name, design, [(split.kept, line)], baseline.held_out))
    if found := best_curve(split):
        (design, curve), held_out = found
        networks = [(split.kept, dict(curve.state_dict()))]
        simple.append(Candidate(f"{design.name} {design.width}", design, networks, held_out))
        if _has_few_units(split):
            trained = [each for each in trained if all(_beats(each, s, split) for s in simple)]
    if split.kept.dataset.encoder.lone_input:  # a calibration should fit into firmware
        large = [each for each in trained if _parameters(each) > COMPACT]
        trained = [each for each in trained if _parameters(each) <= COMPACT]
        trained += [each for each in large if all(_beats(each, s, split) for s in simple + trained)]
    return simple + trained


def _parameters(candidate: Candidate) -> int:
    return sum(each.numel() for _, weights in candidate.networks for each in weights.values())


def _has_few_units(split: Split) -> bool:
    return len(split.units.unique()) < FEW_UNITS


def _beats(candidate: Candidate, other: Candidate, split: Split) -> bool:
    assert candidate.held_out is not None
    assert other.held_out is not None
    jury = Jury.of(split)
    ours, theirs = (
        row_losses(p, jury.targets, jury.spec) for p in (candidate.held_out, other.held_out)
    )
    return is_clearly_lower(ours, theirs, split.units, jury.votes)


def _model(split: Split, candidates: list[Candidate], shares: list[float], book: Logbook) -> Model:
    scalings, parts = {split.kept: 0}, []
    for share, (_, design, networks, _) in zip(shares, candidates, strict=True):
        for fold, weights in networks if share else ():
            scaling = scalings.setdefault(fold, len(scalings))
            parts.append(Part(design, share / len(networks), weights, scaling))
    kept, *folds = scalings
    return Model(
        kept.dataset.encoder,
        kept.dataset.targets,
        kept.scaler,
        kept.target_scaling,
        sorted(parts, key=lambda part: part.scaling),
        frozen=book.ensemble.frozen(),
        fold_scalings=[(_scaler_for(fold, kept), fold.target_scaling) for fold in folds],
    )


def _scaler_for(fold: Fold, kept: Fold) -> Scaler:
    """One that scales as the fold's does. The fold's own would store more of the users' values."""
    scaler = deepcopy(kept.scaler)
    source_of(kept.dataset.encoder).inherit_(fold.scaler, scaler)
    return scaler


def _ending(book: Logbook) -> list[str]:
    """Notes on where training stopped."""
    notes, ensemble = [], book.ensemble
    if book.best:
        epoch = book.best / ensemble.steps_per_epoch
        notes.append(f"Early stopping kept the weights of epoch {epoch:,.0f}.")
    if book.stopped_at is None and (last := max(book.readings)) < ensemble.steps:
        epoch, planned = last / ensemble.steps_per_epoch, ensemble.recipe.max_epochs
        notes.append(f"The Trainer ended training at epoch {epoch:,.4g} of {planned:,}.")
    return notes
