"""From trained jobs to a model, its scores, and the record that reports are made from."""

import platform
from functools import cache, lru_cache
from importlib.metadata import version
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.data.folds import spread
from nnfit.engines.logbook import Logbook
from nnfit.evaluation.baselines import Fitted
from nnfit.evaluation.blending import blend
from nnfit.evaluation.verdict import verdict
from nnfit.inference.model import Model, Part
from nnfit.objectives.scores import confusion, half_widths, score
from nnfit.pipeline.diagnosis import findings_for
from nnfit.pipeline.plan import Plan, Study
from nnfit.recipe import Architecture, Recipe
from nnfit.record import FORMAT, Curve, Metrics, Outcome, Record, Scores
from nnfit.spec import Images, Tokens

PLOTTED = 1_000  # rows


class Result(NamedTuple):
    record: Record
    model: Model | None  # None if the run diverged
    book: Logbook  # of the job that the record follows


class Choice(NamedTuple):
    parts: list[Part]
    held_out: Tensor | None
    book: Logbook
    notes: list[str]


def conclude(plan: Plan, books: list[Logbook], command: str) -> Result:
    study, dataset = plan.study, plan.study.dataset
    metrics = Metrics(format=FORMAT, status="ok", engine=plan.engine, findings=[])
    model, outcomes, curve = None, [], None
    if sound := [book for book in books if book.diverged_at is None]:
        parts, held_out, book, notes = _choose(plan, sound)
        model = _model(study, parts, held_out, book.job.frozen())
        metrics.baseline = _baseline_scores(study)
        for rows, scores in _scores(study, model, held_out).items():
            setattr(metrics, rows, scores)
        sentence = verdict(held_out, study.baseline)
        outcomes, curve = _outcomes(study, model, held_out), _curve(study, model)
    else:
        book, notes, metrics.status = books[0], [], "diverged"
        sentence = f"The run diverged: its loss stopped being finite by step {book.diverged_at:,}."
    metrics.parameters = book.job.size.parameters
    record = Record(
        metrics=metrics,
        verdict=sentence,
        baseline_name=study.baseline.name,
        validation=study.split.name,
        spec=dataset.spec,
        recipe=book.job.recipe,
        history=book.history(),
        outcomes=outcomes,
        curve=curve,
        columns=dataset.columns,
        notes=dataset.notes + notes,
        command=command,
        versions=_versions(),
    )
    metrics.findings = findings_for(plan, book, record)
    return Result(record, model, book)


def describe(recipe: Recipe) -> str:
    design = recipe.architecture
    shape = "" if design.name == "linear" else " " + "-".join(map(str, design.widths))
    copies = f"{recipe.replicas} x " if recipe.replicas > 1 else ""
    return f"{copies}{design.name}{shape} by {recipe.optimizer.name}"


def _choose(plan: Plan, books: list[Logbook]) -> Choice:
    """Blend the jobs, and the straight line if it may take part, by their held-out predictions."""
    split, baseline = plan.study.split, plan.study.baseline
    options = [(book.job.recipe.architecture, book.kept_weights()) for book in books]
    names = [describe(book.job.recipe) for book in books]
    predictions = [book.held_out_predictions() for book in books] if split.folds else []
    if predictions and plan.may_choose_line:
        line = {
            "output_linear.weight": baseline.kept.weight,
            "output_linear.bias": baseline.kept.bias,
        }
        options.append((Architecture("linear"), [line]))
        names.append(baseline.name)
        predictions.append(baseline.held_out)
    shares, held_out, notes = [1.0], predictions[0] if predictions else None, []
    if len(predictions) > 1:
        dataset = plan.study.dataset
        targets = dataset.rows.targets[split.held_out]
        shares, held_out = blend(predictions, targets, dataset.spec, split.ballot)
        listed = "; ".join(f"{share:.0%} {name}" for share, name in zip(shares, names, strict=True))
        notes.append(f"Chosen by {split.name} validation: {listed}.")
    book = books[max(range(len(books)), key=shares.__getitem__)]
    if book.best:
        epoch = book.best / book.job.steps_per_epoch
        notes.append(f"Early stopping kept the weights of epoch {epoch:,.0f}.")
    parts = [
        Part(design, share / len(networks), weights)
        for share, (design, networks) in zip(shares, options, strict=True)
        for weights in networks
        if share
    ]
    return Choice(parts, held_out, book, notes)


def _model(study: Study, parts: list[Part], held_out: Tensor | None, frozen: list[str]) -> Model:
    dataset, kept = study.dataset, study.split.kept
    widths: list[float | None] = [None] * len(dataset.targets)
    if held_out is not None:
        widths = half_widths(held_out, dataset.rows.targets[study.split.held_out], dataset.spec)
    return Model(
        dataset.encoder, dataset.targets, kept.scaler, kept.target_scaling, parts, widths, frozen
    )


def _scores(study: Study, model: Model | Fitted, held_out: Tensor | None) -> dict[str, Scores]:
    dataset, spec, train = study.dataset, study.dataset.spec, _scored_rows(study)
    rows = dataset.rows
    scores = {"train": score(model.apply_to(rows.inputs, train), rows.targets[train], spec)}
    if held_out is not None:
        scores["val"] = score(held_out, rows.targets[study.split.held_out], spec)
    if dataset.test:
        scores["test"] = score(model.apply_to(dataset.test.inputs), dataset.test.targets, spec)
    return scores


@lru_cache(maxsize=1)
def _baseline_scores(study: Study) -> dict[str, Scores]:
    baseline = study.baseline
    return _scores(study, baseline.kept, baseline.held_out if study.split.folds else None)


def _scored_rows(study: Study) -> Tensor:
    """The training rows behind the training scores: all of them, unless that would be slow."""
    is_slow = isinstance(study.dataset.encoder.inputs, Images | Tokens)
    return spread(study.split.kept.train, 1_000 if is_slow else 100_000)


def _outcomes(study: Study, model: Model, held_out: Tensor | None) -> list[Outcome]:
    dataset = study.dataset
    rows = _scored_rows(study) if held_out is None else study.split.held_out
    predictions = model.apply_to(dataset.rows.inputs, rows) if held_out is None else held_out
    shown = spread(torch.arange(len(rows)), PLOTTED)
    columns = zip(dataset.targets, dataset.spec.slices, dataset.rows.targets[rows].T, strict=True)
    return [
        Outcome([], [], confusion(predictions[:, at], actual).tolist())
        if target.classes
        else Outcome(actual[shown].tolist(), predictions[shown, at.start].tolist(), [])
        for target, at, actual in columns
    ]


def _curve(study: Study, model: Model) -> Curve | None:
    dataset = study.dataset
    if dataset.encoder.lone_input is None or dataset.spec.out_features > 1:
        return None
    x, y = dataset.rows.inputs[torch.arange(len(dataset.rows))][:, 0], dataset.rows.targets[:, 0]
    x, y = x[x.isfinite()], y[x.isfinite()]
    low, high = dataset.plot_range or map(float, x.aminmax())
    grid = torch.linspace(low, high, 200, dtype=torch.float64)[:, None]
    fit, half = model(grid)[:, 0], model.half_widths[0]
    return Curve(
        input_name=dataset.encoder.lone_input,
        grid=grid[:, 0].tolist(),
        network=fit.tolist(),
        baseline=study.baseline.kept.apply_to(grid)[:, 0].tolist(),
        lower=[] if half is None else (fit - half).tolist(),
        upper=[] if half is None else (fit + half).tolist(),
        x=spread(x, PLOTTED).tolist(),
        y=spread(y, PLOTTED).tolist(),
    )


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("nnfit", "torch", "lightning", "hydra-core")}
    return {"python": platform.python_version(), **packages}
