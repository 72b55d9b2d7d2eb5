"""From trained ensembles to a model, its scores, and the record that reports are made from."""

import platform
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.cores import sharing_cores
from nnfit.data.folds import spread
from nnfit.diagnostics.gathering import Course, findings_for
from nnfit.engines.logbook import Logbook
from nnfit.evaluation.judgement import Judgement, Predictions, judge
from nnfit.evaluation.problem import Problem
from nnfit.inference.assessment import PLOTTED, calibrate_, outcomes
from nnfit.inference.explain import explain_held_out
from nnfit.inference.mistakes import mistakes
from nnfit.inference.model import Model
from nnfit.objectives.scores import Answers, score
from nnfit.pipeline.assembling import assemble
from nnfit.pipeline.finetuning import starting_model
from nnfit.pipeline.inspection import coefficients
from nnfit.pipeline.lineage import longer_training
from nnfit.pipeline.plan import Plan
from nnfit.recipe import Recipe
from nnfit.record import FORMAT, CurvePlot, Metrics, Record, Scores
from nnfit.spec import Spec

FEW_ROWS, GOOD = 2_000, 0.9  # images or texts; accuracy or R²


class Result(NamedTuple):
    record: Record
    model: Model | None  # None if the run diverged
    book: Logbook  # of the ensemble that the record follows


@sharing_cores()
def conclude(plan: Plan, books: list[Logbook], command: str, explains: bool = False) -> Result:
    """`explains` adds the worst rows and each column's importance, for a lone run's report."""
    problem, dataset = plan.problem, plan.problem.dataset
    metrics = Metrics(format=FORMAT, status="ok", engine=plan.engine, findings=[])
    model, drawn, curve, explanation, worst = None, [], None, None, []
    if sound := [book for book in books if book.diverged_at is None]:
        model, held_out, book, notes = assemble(plan, sound)
        answers, start = _answers(plan, model, held_out), _start(plan)
        for rows, each in answers.items():
            setattr(metrics, rows, model.score(each, *problem.scored[rows]))
        metrics.baseline, metrics.start = _baseline_scores(problem), _scores(problem, start)
        predicted = {rows: each.prediction for rows, each in answers.items()}
        judged = judge(problem, metrics, predicted, start, book.ensemble.recipe.optimizer.lr)
        shown = "val" if "val" in answers else "train"
        drawn, curve = (
            outcomes(model, answers[shown], *problem.scored[shown]),
            _curve(problem, model),
        )
        metrics.parameters = sum(weight.numel() for weight in model.networks.parameters())
        notes += [each.note for each in model.thresholds if each and each.note]
        if explains:
            design = book.ensemble.recipe.architecture
            explanation = explain_held_out(model, problem.split, design, book.fold_weights())
        if explains and "val" in answers:
            picked = problem.split.held_out
            worst = mistakes(model, answers["val"], dataset.rows, picked, dataset.row_name)
        notes += _way_to_go_on(plan, book.ensemble.recipe) + _advice(plan, metrics)
    else:
        book, notes, metrics.status = books[0], [], "diverged"
        sentence = f"The run diverged: its loss stopped being finite by step {book.diverged_at:,}."
        judged, metrics.parameters = (
            Judgement(sentence, None, [], []),
            book.ensemble.size.parameters,
        )
    metrics.gain = judged.gain
    record = Record(
        metrics=metrics,
        verdict=judged.verdict,
        baseline_name=problem.baseline.name,
        validation=problem.split.name,
        spec=Spec(dataset.encoder.with_files_in(None).inputs, dataset.targets),
        recipe=book.ensemble.recipe,
        history=book.history(),
        outcomes=drawn,
        curve=curve,
        explanation=explanation,
        mistakes=worst,
        columns=dataset.columns,
        notes=dataset.encoding_notes + dataset.notes + problem.split.notes + notes,
        coefficients=coefficients(model) if model else "",
        losses=judged.losses,
        command=command,
        versions=_versions(),
    )
    course = Course(book.diverged_at, book.best, plan.may_choose_line and bool(problem.split.folds))
    metrics.findings = findings_for(problem, plan.config, course, record) + judged.findings
    return Result(record, model, book)


def _answers(plan: Plan, model: Model, held_out: Tensor | None) -> dict[str, Answers]:
    """For the rows in `problem.scored`, once the held-out ones have calibrated the model."""
    problem, dataset = plan.problem, plan.problem.dataset
    if plan.may_choose_line:
        model.keep_signs_(dataset.rows.targets)
    val = calibrate_(model, problem.split, held_out, plan.threshold)
    answers = {"train": model.answers_for(dataset.rows.inputs, problem.training_sample)}
    answers |= {} if val is None else {"val": val}
    return answers | ({"test": model.answers_for(dataset.test.inputs)} if dataset.test else {})


def _start(plan: Plan) -> Predictions:
    """From the model that the run started from, which has seen none of the held-out rows."""
    problem = plan.problem
    if (model := starting_model(plan.config, problem.dataset)) is None:
        return {}
    rows = problem.split.held_out if problem.split.folds else None
    held_out = None if rows is None else model.apply_to(problem.dataset.rows.inputs, rows)
    return problem.predictions(model, held_out, problem.dataset)


def _way_to_go_on(plan: Plan, recipe: Recipe) -> list[str]:
    """For a run that starts from another on the same rows, and so has none left to score."""
    start = plan.config.model.start_from
    if not start or plan.problem.split.folds or plan.config.validation.name == "none":
        return []
    command = longer_training(Path(start).expanduser(), recipe.max_epochs)
    return [f"To train it for longer and still be scored: {command}"] if command else []


def _advice(plan: Plan, metrics: Metrics) -> list[str]:
    """For a small or weak run that learned its user's images or texts from scratch."""
    dataset, scores = plan.problem.dataset, metrics.test or metrics.val or {}
    if not (dataset.rows.originals and plan.config.data.path) or dataset.spec.inputs.is_pretrained:
        return []
    is_weak = any(scores.get(key, 1.0) < GOOD for key in ("accuracy", "r2"))
    if len(dataset.rows) >= FEW_ROWS and not is_weak:
        return []
    return ["From scratch, a network needs many rows. Try model=pretrained, which needs far fewer."]


def _scores(problem: Problem, predicted: Predictions) -> dict[str, Scores]:
    scored, spec = problem.scored, problem.dataset.spec
    return {
        rows: score(each, scored[rows].targets, spec, scored[rows].weights)
        for rows, each in predicted.items()
    }


@lru_cache(maxsize=1)
def _baseline_scores(problem: Problem) -> dict[str, Scores]:
    return _scores(problem, problem.baseline_predictions)


def _curve(problem: Problem, model: Model) -> CurvePlot | None:
    dataset = problem.dataset
    if dataset.encoder.lone_input is None or dataset.spec.out_features > 1:
        return None
    x, y = dataset.rows.inputs[torch.arange(len(dataset.rows))][:, 0], dataset.rows.targets[:, 0]
    x, y = x[x.isfinite()], y[x.isfinite()]
    low, high = dataset.plot_range or map(float, x.aminmax())
    grid = torch.linspace(low, high, 200, dtype=torch.float64)[:, None]
    fit = model.answers(grid)
    return CurvePlot(
        input_name=dataset.encoder.lone_input,
        grid=grid[:, 0].tolist(),
        network=fit.prediction[:, 0].tolist(),
        baseline=problem.baseline.kept.apply_to(grid)[:, 0].tolist(),
        lower=fit.lower[:, 0].tolist() if model.intervals else [],
        upper=fit.upper[:, 0].tolist() if model.intervals else [],
        x=spread(x, PLOTTED).tolist(),
        y=spread(y, PLOTTED).tolist(),
    )


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("nnfit", "torch", "lightning", "hydra-core")}
    return {"python": platform.python_version(), **packages}
