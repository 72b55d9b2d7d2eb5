"""Real tables as they were saved, and pure noise, through the command."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from harness import DATA, print_table, train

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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        files(Path(folder))
