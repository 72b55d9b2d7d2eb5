"""A search on the concrete table, whole process, beside Optuna driving a bare PyTorch loop.

Cold is with an empty compile cache, and warm with the one that the cold search left.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pandas as pd

from harness import DATA, PEERS, TRAIN, print_table, timed
from nnfit.config.composing import compose
from nnfit.config.quoting import quote
from nnfit.pipeline.plan import Planner

TABLE = DATA / "uci" / "concrete.csv"
BATCH_SIZE = 32
SPACE = {
    "lr": (1e-4, 1e-1),
    "weight_decay": (1e-5, 1e-1),
    "width": (16, 32, 64),
    "activation": ("relu", "tanh", "silu"),
}
RANGES = [
    "optimizer.lr=tag(log,interval({},{}))".format(*SPACE["lr"]),
    "optimizer.weight_decay=tag(log,interval({},{}))".format(*SPACE["weight_decay"]),
    f"model.width=choice({','.join(map(str, SPACE['width']))})",
    f"activation=choice({','.join(SPACE['activation'])})",
]
# What the peer's loop does, in place of the defaults for a table. It too trains no second network.
FIXED = [
    *("data=table", f"data.path={quote(str(TABLE))}", "data.target=compressive_strength"),
    *("model=mlp", "model.depth=2", "optimizer=adamw", "optimizer.beta2=0.999"),
    *("schedule=constant", f"data.batch_size={BATCH_SIZE}"),
    *("validation=holdout", "validation.refit=false"),
]


def ours(options, seed, cache):
    """Seconds, and the lowest held-out RMSE."""
    search = ["hydra/sweeper=optuna", f"hydra.sweeper.n_trials={options.trials}", *RANGES]
    run = [f"trainer.max_epochs={options.epochs}", f"seed={seed}", f"hydra.sweeper.seed={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        command = [*TRAIN, "-m", *search, *FIXED, *run, f"hydra.sweep.dir={folder}/out"]
        seconds = timed(command, env={"XDG_CACHE_HOME": cache}).seconds
        return seconds, float(pd.read_csv(Path(folder, "out", "leaderboard.csv")).val_rmse.min())


def peer(options, seed):
    held_out = Planner().plan(compose(FIXED)[0].config).problem.split.held_out.tolist()
    rows = {"path": str(TABLE), "held_out": held_out, "batch_size": BATCH_SIZE}
    search = {"space": SPACE, "trials": options.trials, "epochs": options.epochs, "seed": seed}
    timing = timed([sys.executable, PEERS / "optuna_loop.py", json.dumps(rows | search)])
    return timing.seconds, float(timing.output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3, help="searches to average on each side")
    parser.add_argument("--no-peer", action="store_true", help="time only nnfit")
    options = parser.parse_args()
    found = defaultdict(list)
    for seed in range(options.seeds):
        if not options.no_peer:
            found["Optuna and a bare loop"].append(peer(options, seed))
        with tempfile.TemporaryDirectory() as cache:
            for name in ("nnfit, cold", "nnfit, warm"):
                found[name].append(ours(options, seed, cache))
    means = {name: list(map(fmean, zip(*rows, strict=True))) for name, rows in found.items()}
    peer_seconds, peer_rmse = next(iter(means.values()))
    print_table(
        [
            f"{options.trials} trials",
            "Seconds",
            "Speed-up",
            "Best held-out RMSE",
            "Over the first row's",
        ],
        [
            [name, seconds, peer_seconds / seconds, rmse, f"{rmse / peer_rmse - 1:+.1%}"]
            for name, (seconds, rmse) in means.items()
        ],
    )


if __name__ == "__main__":
    main()
