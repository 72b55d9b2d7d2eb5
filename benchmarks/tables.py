"""Real tables as they were saved, pure noise, and a million rows, all through the commands."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from harness import DATA, NNFIT, print_table, timed, train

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


def million(scratch):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(1_000_000, 20)).round(5)
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y + rng.normal(size=len(y)))
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame), scratch / "all.csv")
    frame[:1].to_csv(scratch / "one.csv", index=False)
    commands = {
        "Train, 1,000,000 x 20": "train data=table data.path=all.csv data.target=y hydra.run.dir=r",
        "Predict them": "predict run=r input=all.csv output=all_out.csv",
        "Predict one row": "predict run=r input=one.csv output=one_out.csv",
        "Export to ONNX": "export run=r format=onnx output=model.onnx",
    }
    timings = {name: timed([*NNFIT, *line.split()], scratch) for name, line in commands.items()}
    print_table(["Command", "Seconds", "Peak MB"], [[name, *t[:2]] for name, t in timings.items()])
    predicted = pd.read_csv(scratch / "all_out.csv", nrows=50_000).prediction.to_numpy()
    session = onnxruntime.InferenceSession(scratch / "model.onnx")
    gap = np.abs(session.run(None, {"input": x[:50_000]})[0][:, 0] - predicted).max()
    rmse = json.loads((scratch / "r" / "metrics.json").read_text())["val"]["rmse"]
    print(f"Held-out RMSE {rmse:.4f}, where the noise is 1.")
    print(
        f"ONNX Runtime differs from predict by at most {gap / frame.y.std():.1e} of the spread.\n"
    )


if __name__ == "__main__":
    parts = {"files": files, "million": million}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
