"""One default fit of an arena table, by whichever version of nnfit Python finds."""

import json
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import nnfit


def fit(frame, target, **settings):
    with tempfile.TemporaryDirectory() as folder:
        return nnfit.fit(frame, target, folder=folder, quiet=True, **settings)


def scores(folder, target, classifies):
    train, test = (pd.read_csv(f"{folder}/{name}.csv.gz") for name in ("train", "test"))
    few = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("aby"))
    for optimizer in ("adamw", "lm"):  # lazy imports stay off the clock
        fit(few, "y", optimizer=optimizer, overrides=["trainer.max_epochs=1"])
    start = time.perf_counter()
    fitted = fit(train, target)
    seconds = time.perf_counter() - start
    rows, actual = fitted.predict(test.drop(columns=target)), test[target]
    if classifies:
        right = np.array([rows.at[row, f"p_{label}"] for row, label in actual.items()])
        error = -np.log(right.clip(1e-15)).mean()
    else:
        error = np.sqrt(np.mean((rows.prediction - actual) ** 2))
    return {"error": float(error), "seconds": seconds}


if __name__ == "__main__":
    print("\n" + json.dumps(scores(**json.loads(sys.argv[1]))))
