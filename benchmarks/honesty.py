"""Does the held-out score hold on fresh rows, under default settings?

    python benchmarks/honesty.py [--first SEED] [--seeds N] [--kinds NAME ...] [--each]

Seeds below 200 are for development, and figures are reported from the default ones.
"""

import argparse
import io
import json
import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, contextmanager, redirect_stdout
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

import nnfit
from harness import print_table
from honesty_cases import KINDS
from nnfit.cli import run

SWEEP = ["-m", "model=mlp", "model.width=8", "optimizer.lr=0.001,0.01,0.1", "seed=0,1,2"]
SWEPT = ("independent", "copied rows", "grouped")


class Trial(NamedTuple):
    ratio: float  # of the fresh error to the claimed one: RMSE, or log loss
    coverage: float  # NaN for classes
    claims_gain: bool
    warns: bool  # of drift


@contextmanager
def drawn(name, signal, seed):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield KINDS[name](np.random.default_rng([seed, *name.encode()]), signal)


def train(*overrides):
    with redirect_stdout(io.StringIO()) as printed:
        assert run(["train", *overrides]) == 0, printed.getvalue()
    return printed.getvalue()


def trial(name, signal, seed):
    with drawn(name, signal, seed) as case:
        if case.earlier:
            train(*case.earlier, "hydra.run.dir=earlier")
        printed = train(*case.overrides, "hydra.run.dir=run")
        claimed = json.loads(Path("run/metrics.json").read_text())["val"]
        y = case.fresh.y.to_numpy()
        rows = nnfit.load("run").predict(case.fresh.drop(columns="y"))
    if "rmse" in claimed:
        ratio = math.sqrt(((rows.prediction - y) ** 2).mean()) / claimed["rmse"]
        coverage = ((rows.lower <= y) & (y <= rows.upper)).mean()
    else:
        given = [rows[f"p_{label}"].iloc[row] for row, label in enumerate(y)]
        ratio, coverage = -np.log(np.maximum(given, 1e-15)).mean() / claimed["log_loss"], math.nan
    claims_gain = "network generalises better" in printed
    return Trial(float(ratio), float(coverage), claims_gain, "Finding: drift" in printed)


def sweep_claims_gain(name, seed):
    with drawn(name, False, seed) as case:
        return "clearly beats" in train(*SWEEP, *case.overrides, "hydra.sweep.dir=sweep")


def summary(name, signal, trials):
    ratios, covered = [t.ratio for t in trials], fmean(t.coverage for t in trials)
    return [
        name,
        "yes" if signal else "no",
        f"{sum(ratio <= 1.5 for ratio in ratios)} of {len(trials)}",
        f"{fmean(ratios):.2f}",
        f"{max(ratios):.2f}",
        "" if math.isnan(covered) else f"{covered:.1%}",
        sum(t.claims_gain for t in trials),
        sum(t.warns for t in trials),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--each", action="store_true", help="print every run")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    with ProcessPoolExecutor(torch.get_num_threads()) as pool:
        rows, on_noise = [], []
        for name, signal in product(options.kinds, (True, False)):
            trials = list(pool.map(trial, *zip(*product([name], [signal], seeds), strict=True)))
            rows.append(summary(name, signal, trials))
            on_noise += [] if signal else [each.claims_gain for each in trials]
            for each in trials if options.each else ():
                print(name, signal, each, flush=True)
        swept = product([name for name in options.kinds if name in SWEPT], seeds)
        sweeps = [future.result() for future in [pool.submit(sweep_claims_gain, *s) for s in swept]]
    header = ["Kind", "Signal", "Within 1.5x", "Mean ratio", "Worst", "Coverage", "Gain", "Drift"]
    print_table(header, rows)
    print(
        f"With no signal, a gain was claimed in {sum(on_noise)} of {len(on_noise)} runs and "
        f"{sum(sweeps)} of {len(sweeps)} sweeps."
    )


if __name__ == "__main__":
    main()
