"""The runs of benchmarks/diagnosis.py: planted faults and healthy runs, as command lines."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

HEALTHY = "healthy"
HALVES = ("tuning", "reporting")
REAL = {
    "concrete": ("uci/concrete.csv", "compressive_strength"),
    "energy": ("uci/energy.csv", "heating_load"),
    "yacht": ("uci/yacht.csv", "residuary_resistance"),
    "wine": ("uci/wine-quality-red.csv", "quality"),
    "hahn": ("calibration/nist/Hahn1.csv", "y"),
    "chwirut": ("calibration/nist/Chwirut1.csv", "y"),
    "thermocouple": ("calibration/thermocouple/type_k.csv", "temperature_C"),
    "mpg": ("tables/auto-mpg.data", "1"),
    "penguins": ("tables/penguins.csv", "species"),
    "titanic": ("tables/titanic.csv", "Survived"),
}
# What a table's case does not say. It is typed in full, so that no case moves with the defaults.
USUAL = (
    "model=mlp model.width=32 model.depth=2 activation=relu optimizer=adam optimizer.lr=0.01 "
    "optimizer.weight_decay=0 schedule=cosine trainer.max_epochs=200 data.batch_size=2048 "
    "validation=holdout validation.share=0.3 trainer.compile=false"
)
SHORT = {"model.width": "w", "model.depth": "d", "optimizer.lr": "lr", "trainer.max_epochs": "n"}

# Each line is a data set and overrides; w, d, lr and n stand for the keys in SHORT.
# Of each kind's lines, the even ones (from 0) set the thresholds and the odd ones are reported.
CASES = {
    "dead_units": """
        concrete d=3 lr=1
        thermocouple d=3 lr=2 w=16
        waves d=4 lr=0.7 engine=standard
        bowl d=4 lr=1 engine=standard
        rings optimizer=rmsprop lr=1 d=3
        stripes d=3 lr=1.5
        hahn d=3 lr=3 w=16
        mpg d=3 lr=1 model=multitask
    """,
    "saturation": """
        concrete activation=tanh d=3 lr=1
        bowl activation=tanh d=3 lr=1.5
        waves activation=sigmoid lr=4 engine=standard
        mpg activation=sigmoid d=3 lr=2 engine=standard
        rings activation=hardtanh d=3 lr=2
        stripes activation=hardtanh d=4 lr=1
        wine activation=tanh lr=2 optimizer=rmsprop
        chwirut activation=tanh d=3 lr=2 model=branched w=16
    """,
    "vanishing_gradients": """
        concrete activation=sigmoid d=8 optimizer=sgd
        mpg activation=sigmoid d=9 optimizer=sgd w=16
        waves activation=sigmoid d=6 optimizer=sgd engine=standard
        stripes activation=sigmoid d=6 optimizer=sgd engine=standard
        yacht d=16 optimizer=sgd w=16
        bowl d=15 optimizer=sgd w=16
        rings activation=softplus d=10 optimizer=sgd w=16
        chwirut activation=gelu d=12 optimizer=sgd w=16
    """,
    "exploding_gradients": """
        concrete optimizer=sgd lr=3
        mpg optimizer=sgd lr=1.5 model=residual d=5
        yacht optimizer=sgd lr=1 model=residual d=6 engine=standard
        bowl optimizer=sgd lr=6 activation=silu engine=standard
        friedman optimizer=sgd lr=10 model=linear
        thermocouple optimizer=sgd lr=8 model=linear trainer.record=false
        thermometer optimizer=sgd model=residual activation=relu lr=0.05 n=300
        thermometer optimizer=sgd activation=identity lr=0.2 n=300
    """,
    "stalled": """
        concrete lr=1e-5
        mpg optimizer=rmsprop lr=2e-6
        friedman n=3 engine=standard
        bowl n=5 engine=standard
        penguins optimizer=sgd lr=1e-4 trainer.record=false
        stripes optimizer=sgd lr=1e-4 model=residual
        thermometer lr=1e-4 n=500
        text lr=1e-6 n=2 model.replicas=1
    """,
    "unscaled_inputs": """
        concrete data.standardize=false activation=tanh
        mpg data.standardize=false activation=tanh
        hahn data.standardize=false optimizer=sgd engine=standard
        titanic data.standardize=false optimizer=sgd lr=0.1 engine=standard
        millivolts data.standardize=false
        thermocouple data.standardize=false activation=sigmoid
        thermometer data.input_scale=1 optimizer=sgd lr=0.01 n=1000
        thermometer data.input_scale=3 activation=sigmoid n=1000
    """,
    "linear_collapse": """
        concrete activation=identity d=3
        bowl activation=identity d=5
        rings activation=identity engine=standard
        stripes activation=identity d=3 engine=standard
        friedman activation=identity model=residual
        mpg activation=identity model=branched
        hahn activation=identity trainer.record=false
        thermocouple activation=identity model=residual
    """,
    "overfitting": """
        few w=128 n=500 validation=kfold
        few w=96 d=3 activation=gelu n=500 validation=kfold
        noise w=64 n=300 engine=standard
        blurred w=48 d=3 activation=tanh n=300 engine=standard
        blurred w=64 d=3 activation=gelu n=300
        noise w=64 model=branched n=300
        titanic w=64 d=3 n=400
        titanic w=64 model=residual n=400
    """,
    "underfitting": """
        waves model=linear n=400
        bowl model=linear n=400
        friedman w=1 d=1 activation=tanh n=500 lr=0.03 engine=standard
        stripes model=linear n=400 engine=standard
        concrete optimizer.weight_decay=1
        mpg optimizer.weight_decay=3 activation=gelu
        rings w=1 d=1 activation=tanh n=500 lr=0.03
        bowl w=1 d=2 activation=tanh n=500 lr=0.03
    """,
    "class_imbalance": """
        rare w=8 d=1 n=100
        rarer w=6 d=1 n=100 activation=gelu
        rarer model=linear lr=0.05 engine=standard
        rare w=8 d=1 n=100 activation=tanh engine=standard
        rare3 w=8 d=1 n=100
        rare3 w=8 d=1 activation=tanh optimizer=sgd lr=0.1
        rare w=16 optimizer=sgd lr=0.05 activation=tanh
        rare optimizer=lm w=4 d=1 activation=tanh n=20 data.batch_size=null
    """,
    HEALTHY: """
        thermometer model=linear
        thermometer experiment=mlp_sgd
        images
        text model=rnn
        ratings
        text model=lstm
        yacht auto
        hahn auto
        noise auto
        penguins auto
        plane model=linear lr=0.05
        plane model=linear optimizer=rmsprop lr=0.03
        penguins model=linear lr=0.05 loss=focal
        stripes loss=focal
        titanic w=8 d=1 n=80
        mpg w=8 d=1 loss=huber engine=standard
        wine w=8 d=1 activation=tanh
        bowl loss=mae
        noise trainer.patience=10
        titanic trainer.patience=10
    """,
}
# Every one of these sound recipes is also run on every one of these tables, which alternate too.
SOUND_TABLES = (
    "concrete",
    "thermocouple",
    "energy",
    "chwirut",
    "rings",
    "bowl",
    "checks",
    "stripes",
)
SOUND_RECIPES = (
    "",
    "activation=tanh lr=0.02 n=300 engine=standard",
    "model=residual activation=gelu",
    "optimizer=sgd lr=0.05 n=400 activation=leaky_relu",
    "activation=silu optimizer=adamw lr=0.02 model.dropout=0.05 validation=none",
    "model=branched w=16 trainer.record=false lr=0.02",
    "optimizer=lm w=6 d=1 activation=tanh n=30 data.batch_size=null",
    "optimizer=lbfgs lr=1 w=8 d=1 activation=tanh n=5 optimizer.weight_decay=1e-3",
    "trainer.patience=40 n=300 lr=0.02",
)


class Case(NamedTuple):
    kind: str
    line: str
    half: str


def cases():
    lines = {kind: [*map(str.strip, text.strip().splitlines())] for kind, text in CASES.items()}
    listed = [
        Case(kind, line, HALVES[number % 2])
        for kind in lines
        for number, line in enumerate(lines[kind])
    ]
    return listed + [
        Case(HEALTHY, f"{table} {recipe}".strip(), HALVES[number % 2])
        for number, table in enumerate(SOUND_TABLES)
        for recipe in SOUND_RECIPES
    ]


def command(case, real: Path, generated: Path, seed: int):
    name, *words = case.line.split()
    long = {short: key for key, short in SHORT.items()}
    pairs = (word.split("=") for word in words if word != "auto")
    typed = [f"{long.get(key, key)}={value}" for key, value in pairs]
    typed += [f"seed={seed}", f"validation.seed={seed}"]
    if name in ("thermometer", "images", "text", "ratings"):
        return [f"data={name}", *typed]
    path, target = (real / REAL[name][0], REAL[name][1]) if name in REAL else (None, "y")
    table = ["data=table", f"data.path='{path or generated / name}{'' if path else '.csv'}'"]
    task = ["data.task=regression"] * (name == "wine")
    return [*table, f"data.target={target}", *task, *USUAL.split() * ("auto" not in words), *typed]


def generate(folder: Path, seed: int):
    random = np.random.default_rng(seed)

    def table(name, rows, columns, target, noise=1.0, unit=1.0):
        x = random.normal(size=(rows, columns))
        frame = pd.DataFrame(x * unit).add_prefix("x")
        frame.assign(y=target(x.T, random.normal(0, noise, rows))).to_csv(
            folder / f"{name}.csv", index=False
        )

    def label(is_second):
        return np.where(is_second, "yes", "no")

    def friedman(x, noise):
        return 2 * np.sin(x[0] * x[1]) + x[2] ** 2 + x[3] + x[4] / 2 + noise

    table("waves", 400, 2, lambda x, e: np.sin(2 * x[0]) + np.cos(2 * x[1]) + e, 0.1)
    table("friedman", 700, 5, friedman, 0.3)
    table("rings", 600, 2, lambda x, e: label(np.hypot(*x) + e > 1.2), 0.1)
    table("plane", 300, 4, lambda x, e: x[0] - 2 * x[1] + e, 0.5)
    table("few", 50, 4, lambda x, e: x[0] - x[1] + e)
    table("noise", 200, 6, lambda _, e: e)
    table("blurred", 250, 8, lambda x, e: label(x[0] + x[1] + e > 0), 1.5)
    table("millivolts", 400, 3, lambda x, e: x[0] + x[1] ** 2 + e, 0.2, unit=1e-4)
    table("rare", 1500, 4, lambda x, e: label(x[0] + x[1] + e > 3.1), 1.5)
    table("rarer", 2000, 3, lambda x, e: label(x[0] - x[2] + e > 3.4), 1.2)
    table("rare3", 1500, 3, lambda x, e: np.where(x[0] + e > 2.3, "odd", label(x[1] > 0)))
    table("checks", 800, 3, lambda x, e: label(x[0] * x[1] + e > 0), 0.3)
    table("bowl", 600, 3, lambda x, e: x[0] ** 2 + np.abs(x[1]) - x[2] + e, 0.3)
    table("stripes", 900, 2, lambda x, e: label(np.abs(x[0] + x[1]) + e > 1), 0.25)
