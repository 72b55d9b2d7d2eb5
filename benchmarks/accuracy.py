"""Held-out error of the table defaults: NIST calibrations, a thermocouple, UCI, and two peers."""

import argparse
import json
import tempfile
import time
from statistics import geometric_mean

import numpy as np
import pandas as pd

import nnfit
from harness import DATA, peer, print_table

# Grid-searched dropout networks, from the readme of Gal's DropoutUncertaintyExps.
GAL = {
    "yacht": 0.67,
    "energy": 0.54,
    "concrete": 4.82,
    "wine-quality-red": 0.62,
    "power-plant": 4.01,
    "kin8nm": 0.08,
}


def held_out(frame, test):
    """Errors on the `test` rows, whether each lies in its interval, and the seconds taken."""
    target, unseen = frame.columns[-1], frame.iloc[test]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        fitted = nnfit.fit(frame.drop(unseen.index), target, folder=folder, quiet=True)
        rows = fitted.predict(unseen)
        seconds = time.perf_counter() - start
    return rows.prediction - rows[target], rows[target].between(rows.lower, rows.upper), seconds


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def five_fold(frame):
    order = np.random.default_rng(0).permutation(len(frame))
    errors, _, seconds = zip(*(held_out(frame, order[n::5]) for n in range(5)), strict=True)
    return rmse(pd.concat(errors)), float(np.mean(seconds))


def calibration(_):
    folder, rows = DATA / "calibration", []
    for name, facts in json.loads((folder / "nist" / "certified.json").read_text()).items():
        error, seconds = five_fold(pd.read_csv(folder / "nist" / f"{name}.csv"))
        certified = facts["residual_sd"]
        rows.append([name, error, certified, error / certified, seconds])
    type_k = pd.read_csv(folder / "thermocouple" / "type_k.csv").query("temperature_C >= -200")
    error, seconds = five_fold(type_k)
    rows.append(["Type K, -200 to 1372 °C", error, "", "", seconds])
    print_table(["Set", "5-fold RMSE", "Certified SD", "Ratio", "Seconds per fit"], rows)


def uci(options):
    splits = json.loads((DATA / "uci" / "splits.json").read_text())
    rows, beside = [], []
    for name in options.sets:
        gal = GAL[name]
        path = DATA / "uci" / f"{name}.csv"
        results = [held_out(pd.read_csv(path), test) for test in splits[name][: options.splits]]
        errors, inside, seconds = zip(*results, strict=True)
        errors = [rmse(each) for each in errors]
        error, covered = float(np.mean(errors)), f"{pd.concat(inside).mean():.1%}"
        rows.append([name, error, gal, error / gal, covered, float(np.mean(seconds))])
        if shared := options.peer_splits:
            peers = peer("tables", "tabular.py", path=str(path), splits=splits[name][:shared])
            ours = [float(np.mean(values[:shared])) for values in (errors, seconds)]
            mlp = peers["RealMLP_TD"]
            beside.append([name, *ours, *mlp, *peers["Boosting"], ours[0] / mlp[0]])
    rows.append(["Geometric mean", "", "", geometric_mean(row[3] for row in rows), "", ""])
    print_table(["Set", "RMSE", "Gal", "Ratio", "In the 90% interval", "Seconds per fit"], rows)
    if beside:
        totals = [sum(row[n] for row in beside) if n % 2 == 0 else "" for n in range(1, 7)]
        beside.append(["All", *totals, geometric_mean(row[-1] for row in beside)])
        columns = ["nnfit", "s", "RealMLP_TD", "s", "Boosting", "s", "nnfit / RealMLP_TD"]
        print_table(["Set", *columns], beside)


if __name__ == "__main__":
    parts = {"calibration": calibration, "uci": uci}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--sets", nargs="+", choices=GAL, default=list(GAL))
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--peer-splits", type=int, default=3)
    options = parser.parse_args()
    held_out(pd.DataFrame({"x": np.arange(20.0), "y": np.arange(20.0) ** 2}), [0])  # imports
    for name in [options.only] if options.only else parts:
        parts[name](options)
