"""From trained jobs to a model, its scores, and the record that reports are made from."""

import platform
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.data.folds import spread
from nnfit.diagnostics.gathering import Course, findings_for
from nnfit.engines.logbook import Logbook
from nnfit.evaluation.judgement import Judgement, Predictions, judge
from nnfit.evaluation.study import Study
from nnfit.inference.assessment import PLOTTED, calibrate_, outcomes
from nnfit.inference.explain import explain_held_out
from nnfit.inference.model import Model
from nnfit.objectives.scores import Answers, score
from nnfit.pipeline.ensemble import assemble
from nnfit.pipeline.finetuning import starting_model
from nnfit.pipeline.inspection import coefficients
from nnfit.pipeline.lineage import longer_training
from nnfit.pipeline.plan import Plan
from nnfit.recipe import Recipe
from nnfit.record import FORMAT, Curve, Metrics, Record, Scores


class Result(NamedTuple):
    record: Record
    model: Model | None  # None if the run diverged
    book: Logbook  # of the job that the record follows


def conclude(plan: Plan, books: list[Logbook], command: str, explains: bool = False) -> Result:
    """`explains` adds each column's importance, which only a lone run's report shows."""
    study, dataset = plan.study, plan.study.dataset
    metrics = Metrics(format=FORMAT, status="ok", engine=plan.engine, findings=[])
    model, drawn, curve, explanation = None, [], None, None
    if sound := [book for book in books if book.diverged_at is None]:
        model, held_out, book, notes = assemble(plan, sound)
        answers, start = _answers(plan, model, held_out), _start(plan)
        for rows, each in answers.items():
            setattr(metrics, rows, model.score(each, *study.scored[rows]))
        metrics.baseline, metrics.start = _baseline_scores(study), _scores(study, start)
        predicted = {rows: each.prediction for rows, each in answers.items()}
        judged = judge(study, metrics, predicted, start, book.job.recipe.optimizer.lr)
        shown = "val" if "val" in answers else "train"
        drawn, curve = outcomes(model, answers[shown], *study.scored[shown]), _curve(study, model)
        metrics.parameters = sum(weight.numel() for weight in model.networks.parameters())
        notes += [each.note for each in model.thresholds if each and each.note]
        if explains:
            design = book.job.recipe.architecture
            explanation = explain_held_out(model, study.split, design, book.fold_weights())
        notes += _way_to_go_on(plan, book.job.recipe)
    else:
        book, notes, metrics.status = books[0], [], "diverged"
        sentence = f"The run diverged: its loss stopped being finite by step {book.diverged_at:,}."
        judged, metrics.parameters = Judgement(sentence, None, [], []), book.job.size.parameters
    metrics.gain = judged.gain
    record = Record(
        metrics=metrics,
        verdict=judged.verdict,
        baseline_name=study.baseline.name,
        validation=study.split.name,
        spec=dataset.spec,
        recipe=book.job.recipe,
        history=book.history(),
        outcomes=drawn,
        curve=curve,
        explanation=explanation,
        columns=dataset.columns,
        notes=dataset.notes + study.split.notes + notes,
        coefficients=coefficients(model) if model else "",
        losses=judged.losses,
        command=command,
        versions=_versions(),
    )
    course = Course(book.diverged_at, book.best, plan.may_choose_line and bool(study.split.folds))
    metrics.findings = findings_for(study, plan.config, course, record) + judged.findings
    return Result(record, model, book)


def _answers(plan: Plan, model: Model, held_out: Tensor | None) -> dict[str, Answers]:
    """For the rows in `study.scored`, once the held-out ones have given the model its intervals."""
    study, dataset = plan.study, plan.study.dataset
    if plan.may_choose_line:
        model.keep_signs_(dataset.rows.targets)
    val = calibrate_(model, study.split, held_out, plan.threshold)
    answers = {"train": model.answers_for(dataset.rows.inputs, study.training_sample)}
    answers |= {} if val is None else {"val": val}
    return answers | ({"test": model.answers_for(dataset.test.inputs)} if dataset.test else {})


def _start(plan: Plan) -> Predictions:
    """From the model that the run started from, which has seen none of the held-out rows."""
    study = plan.study
    if (model := starting_model(plan.config, study.dataset)) is None:
        return {}
    rows = study.split.held_out if study.split.folds else None
    held_out = None if rows is None else model.apply_to(study.dataset.rows.inputs, rows)
    return study.predictions(model, held_out)


def _way_to_go_on(plan: Plan, recipe: Recipe) -> list[str]:
    """For a run that starts from another on the same rows, and so has none left to score."""
    start = plan.config.model.start_from
    if not start or plan.study.split.folds or plan.config.validation.name == "none":
        return []
    command = longer_training(Path(start).expanduser(), recipe.max_epochs)
    return [f"To train it for longer and still be scored: {command}"] if command else []


def _scores(study: Study, predicted: Predictions) -> dict[str, Scores]:
    scored, spec = study.scored, study.dataset.spec
    return {
        rows: score(each, scored[rows].targets, spec, scored[rows].weights)
        for rows, each in predicted.items()
    }


@lru_cache(maxsize=1)
def _baseline_scores(study: Study) -> dict[str, Scores]:
    return _scores(study, study.baseline_predictions)


def _curve(study: Study, model: Model) -> Curve | None:
    dataset = study.dataset
    if dataset.encoder.lone_input is None or dataset.spec.out_features > 1:
        return None
    x, y = dataset.rows.inputs[torch.arange(len(dataset.rows))][:, 0], dataset.rows.targets[:, 0]
    x, y = x[x.isfinite()], y[x.isfinite()]
    low, high = dataset.plot_range or map(float, x.aminmax())
    grid = torch.linspace(low, high, 200, dtype=torch.float64)[:, None]
    fit = model.answers(grid)
    return Curve(
        input_name=dataset.encoder.lone_input,
        grid=grid[:, 0].tolist(),
        network=fit.prediction[:, 0].tolist(),
        baseline=study.baseline.kept.apply_to(grid)[:, 0].tolist(),
        lower=fit.lower[:, 0].tolist() if model.intervals else [],
        upper=fit.upper[:, 0].tolist() if model.intervals else [],
        x=spread(x, PLOTTED).tolist(),
        y=spread(y, PLOTTED).tolist(),
    )


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("nnfit", "torch", "lightning", "hydra-core")}
    return {"python": platform.python_version(), **packages}
