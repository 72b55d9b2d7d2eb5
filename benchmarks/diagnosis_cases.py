"""The runs of benchmarks/diagnosis.py: planted faults and healthy runs, as command lines."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

HEALTHY = "healthy"
REAL = {
    "concrete": ("uci/concrete.csv", "compressive_strength"),
    "energy": ("uci/energy.csv", "heating_load"),
    "yacht": ("uci/yacht.csv", "residuary_resistance"),
    "wine": ("uci/wine-quality-red.csv", "quality"),
    "hahn": ("calibration/nist/Hahn1.csv", "y"),
    "chwirut": ("calibration/nist/Chwirut1.csv", "y"),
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
        energy d=3 lr=2 engine=standard
        waves d=4 lr=0.7 engine=standard
        yacht d=3 lr=1.5 w=16
        rings optimizer=rmsprop lr=1 d=3
        wine d=3 lr=3
        hahn d=3 lr=3 w=16
        rings d=4 lr=1 model=branched w=16
    """,
    "saturation": """
        concrete activation=tanh d=3 lr=1
        energy activation=sigmoid d=3 lr=3
        waves activation=sigmoid lr=4 engine=standard
        friedman activation=tanh d=3 lr=2 engine=standard
        rings activation=hardtanh d=3 lr=2
        yacht activation=hardtanh d=3 lr=1
        wine activation=tanh lr=2 optimizer=rmsprop
        titanic activation=tanh d=4 lr=1
    """,
    "vanishing_gradients": """
        concrete activation=sigmoid d=8 optimizer=sgd
        energy activation=sigmoid d=10 optimizer=sgd w=16
        waves activation=sigmoid d=6 optimizer=sgd engine=standard
        penguins activation=sigmoid d=7 optimizer=sgd engine=standard
        yacht d=16 optimizer=sgd w=16
        friedman d=14 optimizer=sgd w=16
        rings activation=softplus d=10 optimizer=sgd w=16
        hahn activation=tanh d=20 optimizer=sgd w=8 lr=0.003
    """,
    "exploding_gradients": """
        concrete optimizer=sgd lr=3
        energy optimizer=sgd lr=2 model=residual d=4
        yacht optimizer=sgd lr=1 model=residual d=6 engine=standard
        wine optimizer=sgd lr=5 activation=gelu engine=standard
        friedman optimizer=sgd lr=10 model=linear
        waves optimizer=sgd lr=4 activation=leaky_relu trainer.record=false
        thermometer optimizer=sgd model=residual activation=relu lr=0.05 n=300
        thermometer optimizer=sgd model=linear lr=0.1 n=300
    """,
    "stalled": """
        concrete lr=1e-5
        energy optimizer=sgd lr=1e-5 activation=tanh
        friedman n=3 engine=standard
        yacht n=4 engine=standard
        penguins optimizer=sgd lr=1e-4 trainer.record=false
        rings lr=2e-5 model=residual
        thermometer lr=1e-4 n=500
        ratings lr=1e-6 n=3
    """,
    "unscaled_inputs": """
        concrete data.standardize=false activation=tanh
        energy data.standardize=false activation=sigmoid
        hahn data.standardize=false optimizer=sgd engine=standard
        penguins data.standardize=false activation=tanh engine=standard
        millivolts data.standardize=false
        wine data.standardize=false optimizer=sgd lr=0.03
        thermometer data.input_scale=1 optimizer=sgd lr=0.01 n=1000
        thermometer data.input_scale=10 n=1000
    """,
    "linear_collapse": """
        concrete activation=identity d=3
        yacht activation=identity d=4
        rings activation=identity engine=standard
        waves activation=identity d=3 engine=standard
        friedman activation=identity model=residual
        energy activation=identity model=branched
        hahn activation=identity trainer.record=false
        chwirut activation=identity optimizer=sgd
    """,
    "overfitting": """
        few w=128 n=500 validation=kfold
        few w=64 d=3 activation=tanh n=600 validation=kfold
        noise w=64 n=300 engine=standard
        blurred w=64 n=300 engine=standard
        blurred w=64 d=3 activation=gelu n=300
        noise model=residual n=400
        titanic w=64 d=3 n=400
        wine w=64 d=3 n=500 activation=tanh
    """,
    "underfitting": """
        waves model=linear n=400
        rings model=linear n=400
        friedman w=1 d=1 activation=tanh n=500 lr=0.03 engine=standard
        hahn model=linear n=400 engine=standard
        concrete optimizer.weight_decay=1
        energy optimizer.weight_decay=2 activation=tanh
        rings w=1 d=1 activation=tanh n=500 lr=0.03
        waves w=1 d=1 activation=sigmoid n=500 lr=0.03
    """,
    "class_imbalance": """
        rare w=8 d=1 n=100
        rarer w=8 d=1 n=100 activation=tanh
        rarer model=linear lr=0.05 engine=standard
        rare model=linear lr=0.05 engine=standard
        rare3 w=8 d=1 n=100
        rare3 model=linear lr=0.05
        rare w=16 optimizer=sgd lr=0.05 activation=tanh
        rarer w=8 d=1 model=residual n=100
    """,
    HEALTHY: """
        thermometer model=linear
        thermometer experiment=linear_sgd
        images
        text
        ratings
        text model=gru
        yacht auto
        chwirut auto
        noise auto
        few auto
        plane model=linear lr=0.05
        plane model=linear optimizer=sgd
        penguins model=linear lr=0.05 loss=focal
        penguins loss=focal n=60
        titanic w=8 d=1 n=80
        titanic w=16 d=1 optimizer=sgd lr=0.05
        wine w=8 d=1 activation=tanh
        wine w=16 d=1 n=100
        noise trainer.patience=10
        blurred trainer.patience=10
    """,
}
# Every one of these sound recipes is also run on every one of these tables.
SOUND_TABLES = ("concrete", "energy", "yacht", "hahn", "friedman", "rings", "checks")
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
    # Nine recipes are an odd number, so each recipe and each table falls in both halves.
    lines[HEALTHY] += [f"{table} {recipe}" for table in SOUND_TABLES for recipe in SOUND_RECIPES]
    return [
        Case(kind, line.strip(), ("tuning", "reporting")[number % 2])
        for kind in lines
        for number, line in enumerate(lines[kind])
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
