"""Real tables as they were saved, and pure noise, through the command; and loading a long table.

Name `files` or `loading` to run only that part.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from harness import DATA, print_table, released, timed, train

FILES = [
    ("tables/penguins.csv", "species"),
    ("tables/penguins_raw.csv", "Species"),
    ("tables/titanic.csv", "Survived"),
    ("tables/adult.data", "last", f"data.test_path={DATA / 'tables/adult.test'}"),
    ("tables/winequality-white.csv", "quality"),
    ("tables/auto-mpg.data", "1"),
    ("tables/housing.csv", "median_house_value"),
    ("tables/ENB2012_data.xlsx", "Y1"),
    ("calibration/air_quality/AirQualityUCI.csv", "CO(GT)"),
    ("calibration/air_quality/AirQualityUCI.xlsx", "CO(GT)"),
]


def outcome(name, path, target, *overrides):
    timing, metrics = train("data=table", f"data.path={path}", f"data.target={target}", *overrides)
    rows = "test" if "test" in metrics else "val"
    score = "accuracy" if "accuracy" in metrics[rows] else "rmse"
    figures = metrics[rows][score], metrics["baseline"][rows][score]
    findings = ", ".join(finding["kind"] for finding in metrics["findings"])
    return [name, f"{rows} {score}", *figures, findings, timing.seconds]


def files(scratch):
    rows = [outcome(Path(name).name, DATA / name, *rest) for name, *rest in FILES]
    noise = np.random.default_rng(0).normal(size=(1000, 9))
    pd.DataFrame(noise).add_prefix("x").to_csv(scratch / "noise.csv", index=False)
    rows.append(outcome("1,000 rows of noise", scratch / "noise.csv", "last"))
    print_table(["File", "Score", "nnfit", "Baseline", "Findings", "Seconds"], rows)


LOAD = """
import sys, time
from nnfit.config import Data
from nnfit.data import tables
start = time.perf_counter()
tables.load(Data(name="table", path=sys.argv[1], target="y"))
print(time.perf_counter() - start)
"""


def loading(scratch, rows=1_000_000):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 9)).round(4), columns=[*"abcdefgh", "y"])
    table["count"], table["site"] = random.integers(0, 50, rows), random.choice([*"NSEW"], rows)
    table.to_csv(scratch / "plain.csv", index=False)
    table.to_parquet(scratch / "plain.parquet")
    dated = table.iloc[:, 5:].assign(day=pd.date_range("2020-01-01", periods=rows, freq="min"))
    dated.to_csv(scratch / "commas-and-dates.csv", index=False, sep=";", decimal=",")

    def seconds(name, env):
        command = [sys.executable, "-c", LOAD, scratch / name]
        return min(float(timed(command, env=env).output.split()[-1]) for _ in range(2))

    names, before = ("plain.csv", "plain.parquet", "commas-and-dates.csv"), released()
    results = [[name, seconds(name, None), seconds(name, before)] for name in names]
    print_table([f"{rows:,} rows", "Seconds to load", "Last release"], results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ("files", "loading"):
            {"files": files, "loading": loading}[part](Path(folder))
