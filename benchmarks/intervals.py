"""The 90% intervals of the table defaults on test rows, beside the last release's.

The interval score is the width, plus twenty times the distance by which a row is missed.
"""

import argparse
import json
import sys
import tempfile
from statistics import geometric_mean

import numpy as np
import pandas as pd

from harness import DATA, RELEASE, print_table, released, timed

ARENA, CASE = DATA / "arena", DATA.parent / "cases" / "scores" / "one-width-interval"


def files():
    """For each set: its training file, its test file and its target."""
    index = json.loads((ARENA / "index.json").read_text())
    found = {
        name: (ARENA / name / "train.csv.gz", ARENA / name / "test.csv.gz", facts["target"])
        for name, facts in index.items()
        if facts["task"] == "regression"
    }
    return found | {CASE.name: (CASE / "t.csv", CASE / "new.csv", "y")}


def measure(train, test, target):
    import nnfit

    with tempfile.TemporaryDirectory() as folder:
        fitted = nnfit.fit(pd.read_csv(train), target, folder=folder, quiet=True)
    rows = fitted.predict(pd.read_csv(test)).sort_values("prediction")
    missed = (rows[target] - rows[target].clip(rows.lower, rows.upper)).abs().to_numpy()
    return {
        "score": (rows.upper - rows.lower + 20 * missed).mean(),
        "fifths": [(part == 0).mean() for part in np.array_split(missed, 5)],
        "negative": int((rows.lower < 0).sum()),
    }


def compare(names):
    printed = timed([sys.executable, __file__, "--raw", "--sets", *names], env=released()).output
    before, rows, ratios = json.loads(printed.splitlines()[-1]), [], []
    for name in names:
        now, then = measure(*files()[name]), before[name]
        fifths = (
            " ".join(f"{100 * share:.0f}" for share in each["fifths"]) for each in (now, then)
        )
        ratio = now["score"] / then["score"]
        rows.append([name, now["score"], ratio, *fifths, now["negative"], then["negative"]])
        ratios += [] if name == CASE.name else [ratio]
    rows += [["Arena, geometric mean", "", geometric_mean(ratios), *[""] * 4]] if ratios else []
    heads = ["Coverage by fifths, %", RELEASE, "Negative bounds", RELEASE]
    print_table(["Set", "Interval score", f"Over {RELEASE}'s", *heads], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=files(), default=list(files()))
    parser.add_argument("--raw", action="store_true", help="print this code's figures as JSON")
    options = parser.parse_args()
    if options.raw:
        print(json.dumps({name: measure(*files()[name]) for name in options.sets}))
    else:
        compare(options.sets)
