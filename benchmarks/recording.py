"""What the hooks and the diagnosis add to a run of ten seconds or more, on each engine.

    python benchmarks/recording.py [--repeats N] [--seconds S]

Each time covers a whole run, files and report included, but not Python's start. The two settings
take turns, so that a drift in the machine's speed falls on both.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from nnfit.config.composing import compose
from nnfit.pipeline.single import train_one

LEAST_SECONDS = 10
NETWORK = (
    "data=table data.target=y model=mlp model.width=64 model.depth=3 activation=relu "
    "optimizer=adam optimizer.lr=0.003 data.batch_size=128 validation=holdout trainer.compile=false"
)


def write_table(path: Path) -> None:
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 8))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + random.normal(0, 0.1, len(x))
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(path, index=False)


def seconds(overrides: list[str], epochs: int, record: bool) -> float:
    composed, _ = compose([*overrides, f"trainer.max_epochs={epochs}", f"trainer.record={record}"])
    undiagnosed = patch("nnfit.pipeline.results.findings_for", return_value=[])
    with tempfile.TemporaryDirectory() as folder, nullcontext() if record else undiagnosed:
        start = time.perf_counter()
        train_one(composed, Path(folder) / "run", quiet=True)
        return time.perf_counter() - start


def long_enough(overrides: list[str], least: float) -> int:
    """Epochs that take `least` seconds without recording. Finding them also warms the imports."""
    seconds(overrides, 1, record=True)
    epochs = 20
    while (taken := seconds(overrides, epochs, record=False)) < 1.05 * least:
        epochs = round(epochs * 1.2 * least / taken)
    return epochs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=LEAST_SECONDS)
    options = parser.parse_args()
    print("| Engine | Epochs | Without (s) | With (s) | Added | Range over pairs |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder) / "table.csv")
        for engine in ("stacked", "standard"):
            overrides = [*NETWORK.split(), f"data.path='{path}'", f"engine={engine}"]
            epochs = long_enough(overrides, options.seconds)
            pairs = [
                [seconds(overrides, epochs, record) for record in (False, True)]
                for _ in range(options.repeats)
            ]
            plain, recorded = map(statistics.median, zip(*pairs, strict=True))
            added = [with_it / without - 1 for without, with_it in pairs]
            print(
                f"| {engine} | {epochs:,} | {plain:.2f} | {recorded:.2f} | "
                f"{recorded / plain - 1:+.1%} | {min(added):+.1%} to {max(added):+.1%} |"
            )


if __name__ == "__main__":
    main()
