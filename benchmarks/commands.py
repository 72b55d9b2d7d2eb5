"""Every command, as a whole process, on small and on large generated inputs.

The parts busy, texts and loop are timed beside the last release.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from PIL import Image

from harness import NNFIT, RELEASE, print_table, released, timed

RANDOM = np.random.default_rng(0)
SIZES = ("small", "large")
USES = {
    "predict": "predict run=run input={data} output=out.csv",
    "evaluate": "evaluate run=run input={data} output=checked",
    "ONNX": "export run=run format=onnx output=model.onnx",
    "pt2": "export run=run format=pt2 output=model.pt2",
    "inspect": "inspect run=run",
    "report": "report run=run",
}


def table(folder, rows):
    """Friedman's first function of 20 inputs, with noise of 1."""
    x = RANDOM.uniform(size=(rows, 20)).round(5)
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    return saved(folder, pd.DataFrame(x).add_prefix("x").assign(y=y + RANDOM.normal(size=rows)))


def text(folder, rows):
    """Up to 40 words, of which the first gives the class."""
    words = RANDOM.zipf(1.2, size=(rows, 40)) % 50_000
    lengths = RANDOM.integers(3, 41, rows)
    bodies = [" ".join(f"w{n}" for n in row[:end]) for row, end in zip(words, lengths, strict=True)]
    return saved(folder, pd.DataFrame({"body": bodies, "y": [f"c{n % 4}" for n in words[:, 0]]}))


def ratings(folder, rows):
    user, item = (RANDOM.integers(max(rows // each, 30), size=rows) for each in (100, 400))
    stars = (3 + np.sin(user) * np.cos(item) + RANDOM.normal(size=rows) / 2).round().clip(1, 5)
    saved(folder, pd.DataFrame({"user": np.unique(user)}), "users.csv")
    return saved(folder, pd.DataFrame({"user": user, "item": item, "y": stars}))


def images(folder, count):
    """JPEG blurs, 256 pixels square, in four classes of brightness."""
    for number in range(count):
        (place := folder / "images" / f"c{number % 4}").mkdir(parents=True, exist_ok=True)
        blur = RANDOM.integers(150 + 30 * (number % 4), size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(blur).resize((256, 256)).save(place / f"{number}.jpg")
    return "images"


def saved(folder, frame, name="data.csv"):
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame), folder / name)
    return name


# The source, its rows, and more overrides. The largest sets are timed over one epoch.
CASES = [
    (table, 200, "data.target=y"),
    (table, 1_000_000, "data.target=y"),
    (text, 200, ""),
    (text, 200_000, "trainer.max_epochs=1"),
    (ratings, 2_000, ""),
    (ratings, 4_000_000, "trainer.max_epochs=1"),
    (images, 80, ""),
    (images, 8_000, "trainer.max_epochs=1"),
]


def run(line, folder):
    return timed([*NNFIT, *shlex.split(line)], folder)


def chosen(options):
    cases = (case for case in CASES if case[0].__name__ in options.sources)
    return [case for case in cases if ("small" if case[1] <= 2_000 else "large") in options.sizes]


def generated(source, folder, count):
    """A command's peak memory starts from this process's, which must therefore stay small."""
    with ProcessPoolExecutor(1) as apart:
        return apart.submit(source, folder, count).result()


def on_data(options):
    rows, notes = [], []
    for source, count, more in chosen(options):
        with tempfile.TemporaryDirectory() as scratch:
            folder, kind = Path(scratch), source.__name__
            data = generated(source, folder, count)
            lines = [f"train data={kind} data.path={data} {more} hydra.run.dir=run", *USES.values()]
            timings = [run(line.format(data=data), folder) for line in lines]
            peaks = [timing.megabytes for timing in timings[:2]]
            rows.append([f"{kind}, {count:,}", *(timing.seconds for timing in timings), *peaks])
            if source is ratings:
                best = run("predict run=run input=users.csv output=top.csv top=10", folder)
                notes.append(f"top=10 for every user of {count:,} ratings: {best.seconds:.1f} s.")
            if source is table:
                explained = run(f"explain run=run input={data} output=explained", folder)
                notes.append(f"explain on {count:,} rows: {explained.seconds:.1f} s.")
                notes.append(f"{count:,} rows: {agreement(folder)}")
    print_table(["Data", "train", *USES, "train MB", "predict MB"], rows)
    print(*notes, sep="\n", end="\n\n")


def agreement(folder):
    """How well a table was fitted, and how closely the exported file follows `predict`."""
    frame = pd.read_csv(folder / "out.csv", nrows=50_000)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    exported = session.run(None, {"input": frame.filter(regex=r"^x\d").to_numpy()})[0][:, 0]
    gap = np.abs(exported - frame.prediction).max() / frame.y.std()
    rmse = json.loads((folder / "run" / "metrics.json").read_text())["val"]["rmse"]
    return f"held-out RMSE {rmse:.3f}; ONNX Runtime within {gap:.1e} of the target's spread."


def trained(line, folder, env):
    """The seconds that `nnfit train` takes, and its held-out loss."""
    with tempfile.TemporaryDirectory() as place:
        timing = timed([*NNFIT, "train", *line.split(), f"hydra.run.dir={place}"], folder, env)
        return timing.seconds, json.loads(Path(place, "metrics.json").read_text())["val"]["loss"]


def versions(options):
    return {"now": {}} | ({} if options.no_release else {RELEASE: released()})


@contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def busy(options):
    """A set that is cross-validated in workers, and one that trains one network in threads."""
    rows = []
    for count, epochs in ((100, 10), (1_000, 4)):
        with tempfile.TemporaryDirectory() as folder:
            data = generated(images, Path(folder), count)
            line = f"data=images data.path={data} trainer.max_epochs={epochs}"
            for name, env in versions(options).items():
                alone, _ = trained(line, folder, env)
                with busy_process():
                    beside, _ = trained(line, folder, env)
                rows.append(
                    [f"{count:,} images, {epochs} epochs", name, alone, beside, beside / alone]
                )
    print_table(["Run", "Version", "Alone", "Beside a busy process", "Ratio"], rows)


def texts(options):
    with tempfile.TemporaryDirectory() as folder:
        line = f"data=text data.path={generated(text, Path(folder), 200_000)} trainer.max_epochs=1"
        rows = [[name, *trained(line, folder, env)] for name, env in versions(options).items()]
    print_table(["An epoch on 200,000 texts", "Seconds", "Held-out log loss"], rows)


LOOP = """
import statistics, sys, time, nnfit, pandas
frame, seconds = pandas.read_csv("data.csv"), []
settings = {"model": sys.argv[1], "quiet": True} | ({"folder": False} if sys.argv[2:] else {})
for seed in range(8):
    start = time.perf_counter()
    nnfit.fit(frame.sample(150, random_state=seed), "y", **settings).metrics
    seconds.append(time.perf_counter() - start)
print(statistics.median(seconds[1:]))
"""


def loop(options):
    """`nnfit.fit` on one sample of a table after another: the median of all but the first."""
    ways = [(name, env, []) for name, env in versions(options).items()]
    ways.insert(0, ("now, folder=False", {}, ["False"]))
    with tempfile.TemporaryDirectory() as folder:
        generated(table, Path(folder), 200)

        def seconds(model, env, more):
            output = timed([sys.executable, "-c", LOOP, model, *more], folder, env).output
            return float(output.split()[-1])

        rows = [[name, *(seconds(m, *way) for m in ("linear", "mlp"))] for name, *way in ways]
    print_table(["Seconds a fit", "linear", "mlp"], rows)


def others(_options):
    from nnfit.lessons import LESSONS

    lines = [
        "--help",
        "train --help",
        "train optimizer=adma",
        "inspect model=mlp",
        "inspect model=resnet",
        *(f"lesson {name}" for name in LESSONS),
        "train -m optimizer.lr=0.001,0.01 'seed=range(500)' validation=none hydra.sweep.dir=sweep",
        "report run=sweep",
        "train resume=sweep",
    ]
    rows = [['python -c "import torch"', timed([sys.executable, "-c", "import torch"]).seconds]]
    with tempfile.TemporaryDirectory() as folder:
        for line in lines:
            code = 2 if "adma" in line else 0
            timing = timed([*NNFIT, *shlex.split(line)], folder, codes=(code,))
            rows.append([f"nnfit {line}", timing.seconds])
    print_table(["Command", "Seconds"], rows)


if __name__ == "__main__":
    parts = {"data": on_data, "others": others, "busy": busy, "texts": texts, "loop": loop}
    sources = list(dict.fromkeys(case[0].__name__ for case in CASES))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=[*parts])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--no-release", action="store_true", help=f"leave out {RELEASE}")
    parser.add_argument("--sources", nargs="+", choices=sources, default=sources)
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)
