"""Train the stored runs anew: `python tests/stored/write.py`.

They prove that today's code opens yesterday's folders, so run this only while their format is
unreleased. A new format gets new folders beside these.
"""

import json
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from nnfit.cli import run
from nnfit.data import synthetic
from nnfit.record import FORMAT

HOME = Path(__file__).resolve().parent / f"format{FORMAT}"
TINY = "trainer.max_epochs=2 trainer.precision=32 model.replicas=1 validation=holdout"
# By folder: the arguments, and the input to predict.
RUNS = {
    "thermometer": ("model.width=4 trainer.max_epochs=12", "readings.csv"),
    "table": (
        "data=table data.path=table.csv data.target=y trainer.record=false",
        "table.csv",
    ),
    "images": (f"data=images data.path=shapes model=cnn model.width=2 {TINY}", "shapes"),
    "text": (f"data=text data.path=text.csv model.width=4 model.embedding=4 {TINY}", "text.csv"),
    "ratings": (f"data=ratings data.path=ratings.csv model.embedding=2 {TINY}", "ratings.csv"),
    "sweep": (f"-m seed=0,1 model.width=2 {TINY}", "readings.csv"),
}
KEPT_ROWS = 8


def write_data():
    random = np.random.default_rng(0)
    x, kind = random.uniform(-2, 2, 60).round(2), random.choice(["a", "b"], 60)
    y = (x + np.abs(x) * (kind == "a") + random.normal(0, 0.5, 60)).round(2)
    pd.DataFrame({"x": x, "kind": kind, "y": y}).to_csv("table.csv", index=False)
    pd.DataFrame({"reading": [25, 50, 120]}).to_csv("readings.csv", index=False)
    Path("shapes").mkdir()
    synthetic.draw_shapes(Path("shapes"), per_class=6, side=8)
    synthetic.write_messages(Path("text.csv"), rows=40)
    synthetic.write_ratings(Path("ratings.csv"), users=10, items=10, rows=60)


def shrink_inputs():
    for path in Path().glob("*.csv"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[: KEPT_ROWS + 1]))
    for path in Path("shapes").glob("*/*.png"):
        if int(path.stem):
            path.unlink()


def even_blend(predictions, *_):
    """The table run has to hold several recipes, whichever would win on so few rows."""
    return [1 / len(predictions)] * len(predictions), sum(predictions) / len(predictions)


def nnfit(*arguments):
    if code := run(list(arguments)):
        sys.exit(code)


def strip():
    """Drop what nnfit never reads back, which is also what names this machine's paths."""
    for pattern in ("events.*", "*.html", "*.log", ".lock", "hydra.yaml"):
        for path in Path().rglob(pattern):
            path.unlink()
    for path in Path().rglob("multirun.yaml"):
        shutil.rmtree(path.with_name("mean"))
        path.write_text("{}\n")  # only its presence counts
    for path in Path().rglob("launch.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"directory": "."}) + "\n")


def main():
    with (
        TemporaryDirectory() as scratch,
        chdir(scratch),
        patch("nnfit.pipeline.assembling.blend", even_blend),
    ):
        write_data()
        for name, (arguments, _) in RUNS.items():
            key = "hydra.sweep.dir" if name == "sweep" else "hydra.run.dir"
            nnfit("train", *arguments.split(), f"{key}={name}")
        shrink_inputs()
        for name, (_, rows) in RUNS.items():
            folder = "sweep/1" if name == "sweep" else name
            nnfit("predict", f"run={folder}", f"input={rows}", f"output={name}.expected.csv")
        strip()
        shutil.rmtree(HOME, ignore_errors=True)
        shutil.copytree(scratch, HOME)


if __name__ == "__main__":
    main()
