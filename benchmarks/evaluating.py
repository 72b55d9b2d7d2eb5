"""`nnfit evaluate` and `nnfit explain` where the truth is known, and what they cost."""

import argparse
import io
import json
import tempfile
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import nnfit
from harness import DATA, NNFIT, print_table, timed
from nnfit.cli import run
from nnfit.pipeline import results
from nnfit.runs.folder import read_record

# The true effect of each real column. `twin` nearly repeats `slope`, and six columns are noise.
EFFECTS = {"slope": lambda x: 2 * x, "bowl": lambda x: 2 * x**2, "wave": lambda x: np.sin(4 * x)}
LEVELS = {"a": -0.6, "b": 0.0, "c": 0.6}
REAL, SD = {*EFFECTS, "twin", "level"}, 0.5
SETS = ["hitters", "pd_speech", "oj", "ames", "mlc_churn", "deliveries"]
NOISES = {
    "normal noise": lambda random, y: y + random.normal(0, SD, len(y)),
    "heavy tails": lambda random, y: y + SD * random.standard_t(3, len(y)),
    "relative noise": lambda random, y: np.exp(y / 2 + random.normal(0, 0.2, len(y))),
    "a rare class": lambda random, y: np.where(2 * y + random.logistic(size=len(y)) > 6, "y", "n"),
}


def drawn(random, count, noise="normal noise"):
    names = [*EFFECTS, *(f"noise{number}" for number in range(6))]
    frame = pd.DataFrame(random.uniform(-1, 1, (count, len(names))), columns=names)
    frame["twin"] = frame.slope + random.normal(0, 0.03, count)
    frame["level"] = random.choice(list(LEVELS), count)
    y = sum(effect(frame[name]) for name, effect in EFFECTS.items()) + frame.level.map(LEVELS)
    return frame.assign(y=NOISES[noise](random, y))


def fit(frame, target="y"):
    return nnfit.fit(frame, target, folder=tempfile.mkdtemp(dir="."), quiet=True).folder


def command(name, folder, frame):
    frame.to_csv("rows.csv", index=False)
    with redirect_stdout(io.StringIO()):
        assert run([name, f"run={folder}", "input=rows.csv", f"output={name}"]) == 0


def evaluated(folder, frame):
    command("evaluate", folder, frame)
    return json.loads(Path("evaluate/metrics.json").read_text())


def air_quality():
    """Carbon monoxide by the reference analyser, beside the cheap sensors and the weather."""
    path = DATA / "calibration" / "air_quality" / "AirQualityUCI.csv"
    frame = pd.read_csv(path, sep=";", decimal=",", na_values=["-200", "-200,0"])
    when = pd.to_datetime(frame.Date + frame.Time, format="%d/%m/%Y%H.%M.%S")
    return frame.filter(regex=r"^(PT08|T$|RH|AH|CO\()").assign(when=when).dropna()


def drift(options):
    air, random = air_quality(), np.random.default_rng(options.first)
    early, sizes = air[air.when < "2004-10"], [10, 30, 100, 300, 1000]
    found = evaluated(fit(early, "CO(GT)"), air.drop(early.index))
    print(f"Air Quality, trained to September: {found['verdict']}\n")
    fresh = early.sample(frac=0.4, random_state=options.first)
    folder = fit(early.drop(fresh.index), "CO(GT)")
    holds = {
        "Air Quality to September, one model": [
            evaluated(folder, fresh.sample(size, random_state=random))["holds"]
            for size in sizes * 20
        ]
    }
    for noise in NOISES:
        for _ in range(options.models):
            folder = fit(drawn(random, 300, noise))
            for size in sizes * (20 // options.models):
                days = pd.date_range("2025-01-01", "2025-12-31", periods=size).date
                found = evaluated(folder, drawn(random, size, noise).assign(day=days))
                holds.setdefault(f"{noise}, {options.models} models", []).append(found["holds"])
    rows = [
        [name, len(said), *map(said.count, (True, None, False))] for name, said in holds.items()
    ]
    print_table(["Fresh rows, 10 to 1,000", "Trials", "Holds", "Cannot tell", "Drifted"], rows)


def curve_error(column, x, y):
    """The RMS gap to the true effect, whose level is arbitrary."""
    truth = [LEVELS[level] for level in x] if column == "level" else EFFECTS[column](np.float64(x))
    return float(np.std(np.subtract(y, truth)))


def explain(options):
    rows = []
    for count in (300, 2_000):
        right, errors = {"report": 0, "explain": 0}, {"report": [], "explain": []}
        for seed in range(options.first, options.first + options.models):
            random = np.random.default_rng([seed, count])
            folder = fit(drawn(random, count))
            shown = read_record(folder).explanation
            command("explain", folder, drawn(random, 500))
            effects = pd.read_csv("explain/effects.csv").groupby("column")
            found = {
                "report": (
                    [name for each in shown.importances for name in each.columns],
                    {each.column: (each.labels, each.y) for each in shown.effects},
                ),
                "explain": (
                    pd.read_csv("explain/importance.csv").column.tolist(),
                    {name: (own.value.tolist(), own.prediction) for name, own in effects},
                ),
            }
            for place, (order, curves) in found.items():
                right[place] += set(order[: len(REAL)]) == REAL
                errors[place] += [curve_error(name, *curves[name]) for name in REAL - {"twin"}]
        for place, own in errors.items():
            share = f"{right[place]} of {options.models}"
            rows.append([f"{count:,}", place, share, np.mean(own) / SD, max(own) / SD])
    heads = ["Real columns first", "Curve error / noise: mean", "Worst"]
    print_table(["Training rows", "From", *heads], rows)


def explain_cost(options):
    """The importance section's share of a fit, imports aside."""
    index, rows = json.loads((DATA / "arena" / "index.json").read_text()), []
    fit(drawn(np.random.default_rng(0), 30))
    for name in options.sets:
        frame = pd.read_csv(DATA / "arena" / name / "train.csv.gz")
        with mock.patch.object(results, "explain_held_out", Stopwatch(results.explain_held_out)):
            whole, part = Stopwatch(fit), results.explain_held_out
            whole(frame, index[name]["target"])
        added = part.seconds / (whole.seconds - part.seconds)
        rows.append([name, whole.seconds, part.seconds, f"{added:.1%}"])
    print_table(["Set", "Fit, s", "Explaining, s", "Added"], rows)


class Stopwatch:
    def __init__(self, function):
        self.function, self.seconds = function, 0.0

    def __call__(self, *arguments):
        start = time.perf_counter()
        result = self.function(*arguments)
        self.seconds += time.perf_counter() - start
        return result


def speed(options):
    """Whole processes, with the lightest model, which leaves the commands' own work to be seen."""
    rows, random = [], np.random.default_rng(0)
    for noise in ("normal noise", "a rare class"):
        folder = nnfit.fit(drawn(random, 2_000, noise), "y", model="linear", quiet=True).folder
        when = pd.date_range("2025-01-01", periods=options.rows, freq="30s").astype("M8[s]")
        frame = drawn(random, options.rows, noise).round(5).assign(when=when)
        pyarrow.csv.write_csv(pa.Table.from_pandas(frame), "many.csv")
        predict, evaluate = (
            timed(
                [*NNFIT, name, f"run={folder}", "input=many.csv", f"output={output}"], "."
            ).seconds
            for name, output in (("predict", "out.csv"), ("evaluate", "out"))
        )
        rows.append([f"{options.rows:,}, {noise}", predict, evaluate, evaluate / predict])
    print_table(["Rows", "predict, s", "evaluate, s", "Ratio"], rows)


if __name__ == "__main__":
    parts = {"drift": drift, "explain": explain, "explain-cost": explain_cost, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--first", type=int, default=100, help="seed; lower ones are to develop on")
    parser.add_argument("--models", type=int, choices=(1, 2, 4, 5, 10, 20), default=10)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--sets", nargs="+", default=SETS, help="of the arena, for explain-cost")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for name in [options.only] if options.only else parts:
            parts[name](options)
