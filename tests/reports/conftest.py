"""Records and sweep entries made up to order, so that no test here has to train."""

import math

import msgspec
import pytest

from nnfit.recipe import Recipe
from nnfit.record import (
    FORMAT,
    Bin,
    CurvePlot,
    Detection,
    Effect,
    Entry,
    Explanation,
    Finding,
    History,
    Importance,
    Metrics,
    Mistake,
    Outcome,
    Record,
)
from nnfit.spec import Spec, Tabular, Target

HOSTILE = "<img src=x onerror=alert(1)></script>\"'$\\frac{$ \x1b[2J\x07 温度"
STEPS = [1, 3, 10, 30, 100, 300, 1000, 5000]


def errors(mse):
    return {"loss": mse, "mse": mse, "rmse": math.sqrt(mse)}


def history(layers=1):
    falling = [200 / step**0.6 for step in STEPS]
    rising = [index / len(STEPS) for index in range(len(STEPS))]
    curves = {"loss/train": falling, "loss/val": [loss + 8 for loss in falling]}
    for layer in range(layers):
        for statistic in ("mean", "std", "saturated", "dead"):
            curves[f"activations/hidden{layer}_activation/{statistic}"] = rising
        curves[f"gradients/hidden{layer}_linear/norm"] = falling
    return History(STEPS, 1, 210.0, curves)


def metrics(**changes):
    fields = {
        "format": FORMAT,
        "status": "ok",
        "engine": "stacked",
        "train": errors(1.21),
        "val": errors(9.4),
        "baseline": {"train": errors(2.927645), "val": errors(4.51912)},
        "findings": [],
        "parameters": 40,
    }
    return Metrics(**fields | changes)


def line(**changes):
    grid = [20.0 + 5 * index for index in range(15)]
    fit = [0.54 * x - 17.3 for x in grid]
    bent = [y + math.sin(y / 4) for y in fit]
    band = [y - 4 for y in bent], [y + 4 for y in bent]
    record = Record(
        metrics=metrics(findings=[Finding("overfitting", None, "Too close.", ["model=linear"])]),
        verdict="The straight line generalises better.",
        baseline_name="straight line",
        validation="leave-one-out",
        spec=Spec(Tabular(1), (Target("celsius"),)),
        recipe=Recipe(),
        history=history(),
        outcomes=[Outcome(fit, bent, [])],
        curve=CurvePlot("reading", grid, bent, fit, *band, grid, fit),
        columns=[("reading", "a number"), ("celsius", "the target")],
        notes=["Two rows had no target."],
        command="nnfit train",
        versions={"nnfit": "0.1.0"},
    )
    return msgspec.structs.replace(record, **changes)


def classes(count, prefix="class "):
    scores = {"loss": 0.3, "log_loss": 0.3, "accuracy": 0.875}
    names = tuple(f"{prefix}{index}" for index in range(count))
    matrix = [[40 if a == p else (a * p) % 3 for p in range(count)] for a in range(count)]
    return line(
        metrics=metrics(train=scores, val=scores, test=scores, baseline={"val": scores}),
        spec=Spec(Tabular(4), (Target("species", names),)),
        outcomes=[Outcome([], [], matrix)],
        curve=None,
    )


def several_targets():
    label = classes(3)
    scores = {"loss": 0.5, "celsius": errors(2.5), "species": label.metrics.train}
    return line(
        metrics=metrics(train=scores, val=scores, baseline={"train": scores, "val": scores}),
        spec=Spec(Tabular(4), line().spec.targets + label.spec.targets),
        outcomes=line().outcomes + label.outcomes,
        curve=None,
    )


def diverged():
    burst = [9.0, 1e12, 1e37, math.inf] + [math.nan] * 4
    curves = dict.fromkeys(history().curves, burst)
    finding = Finding("exploding_gradients", "hidden_linear", "Not finite.", ["optimizer.lr=0.001"])
    return line(
        metrics=metrics(status="diverged", train={}, val=None, baseline={}, findings=[finding]),
        verdict="Training diverged.",
        history=History(STEPS, 1, 210.0, curves),
        outcomes=[],
        curve=None,
    )


def unvalidated():
    return line(
        metrics=metrics(val=None),
        validation="none",
        history=History([1], 1, 0.0, {"loss/train": [0.0]}),
        outcomes=[Outcome([1.0, 1.0], [1.0, 1.0], [])],
        curve=msgspec.structs.replace(line().curve, lower=[], upper=[]),
    )


def hostile():
    curves = {tag.replace("hidden0", HOSTILE): curve for tag, curve in history().curves.items()}
    return line(
        metrics=metrics(findings=[Finding("saturation", HOSTILE, HOSTILE, [f"a={HOSTILE}"])]),
        verdict=HOSTILE,
        spec=Spec(Tabular(1), (Target(HOSTILE),)),
        history=History(STEPS, 1, 210.0, curves),
        curve=msgspec.structs.replace(line().curve, input_name=HOSTILE),
        columns=[(HOSTILE, HOSTILE), ("long" * 200, "a number")],
        notes=[HOSTILE],
        mistakes=[Mistake(HOSTILE, HOSTILE, HOSTILE + "long" * 90, None, 1.0, 2.0, None)],
        command=HOSTILE,
    )


def explained():
    """Every panel that comes from held-out answers, under hostile names."""
    x, bins = [0.2, 0.5, 1.0], [Bin(0.1, 0.88, 50), Bin(0.7, 0.93, 50)]
    effects = [
        Effect(HOSTILE, kind, HOSTILE, x, [HOSTILE] * 3, x, [0.0] * 3, [1.0] * 3)
        for kind in ("number", "category", "date", "time")
    ]
    importances = [Importance([HOSTILE] * count, 2.0, 1.0, 3.0) for count in (9, 1)]
    record = several_targets()
    record.outcomes[0].coverage = bins
    record.outcomes[1].detection = Detection(1, 0.1, None, (0.0, math.nan, 0.0), x, x, x, bins)
    return msgspec.structs.replace(
        record,
        spec=Spec(Tabular(4), line().spec.targets + classes(3, HOSTILE).spec.targets),
        explanation=Explanation("loss", 100, importances, effects, 3),
    )


RECORDS = {
    "explained": explained,
    "line": line,
    "table": lambda: line(curve=None),
    "classes": lambda: classes(3),
    "many_classes": lambda: classes(100),
    "hostile_classes": lambda: classes(3, HOSTILE),
    "several_targets": several_targets,
    "deep": lambda: line(history=history(layers=100)),
    "diverged": diverged,
    "unvalidated": unvalidated,
    "hostile": hostile,
}


@pytest.fixture(scope="session")
def make_records():
    return lambda: {kind: make() for kind, make in RECORDS.items()}


@pytest.fixture
def records(make_records):
    return make_records()


@pytest.fixture(params=RECORDS)
def record(request):
    return RECORDS[request.param]()


@pytest.fixture(scope="session")
def hostile_text():
    return HOSTILE


def sweep(losses, key="optimizer.lr", **changes):
    """Entries from each setting's held-out loss per seed. A status stands in for a missing loss."""
    entries = []
    for value, seeds in losses.items():
        for seed, loss in enumerate(seeds):
            settings = {key: value, "seed": str(seed)}
            if isinstance(loss, str):
                error = "Out of memory." if loss == "failed" else None
                result = metrics(status=loss, train={}, val=None, baseline={}, error=error)
            else:
                result = metrics(**{"val": errors(loss)} | changes)
            overrides = [f"{key}={value}" for key, value in settings.items()]
            entries.append(Entry(len(entries), settings, overrides, result))
    return entries


@pytest.fixture(scope="session")
def make_sweep():
    return sweep
