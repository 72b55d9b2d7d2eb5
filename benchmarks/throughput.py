"""Microseconds per Adam step of K networks, beside JAX's `jit(vmap(scan))`, both after compiling.

nnfit's side is the engine as a sweep runs it: stacks in forked workers, on Lightning's Trainer,
shuffling as they go. It is the difference between a long and a short training, which
leaves out start-up and logging, of which JAX's side has none.
"""

import sys
import time
from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd

from harness import peer, print_table
from nnfit import config
from nnfit.data import tables
from nnfit.engines.ensemble import Ensemble, Hardware
from nnfit.engines.logbook import Logbook
from nnfit.engines.session import Session
from nnfit.engines.stacked.engine import fit_stacked
from nnfit.engines.stacked.stacks import form_stacks
from nnfit.engines.workers import Work, spread_over, usable_cores
from nnfit.evaluation.splits import split
from nnfit.recipe import Architecture, Optimizer, Recipe

# members, layer sizes, activation, rows, batch, steps
SHAPES = [
    (256, [1, 13, 1], "tanh", 11, 11, 20_000),
    (100, [8, 50, 1], "tanh", 1024, 32, 6_400),
    (16, [8, 128, 128, 1], "tanh", 4096, 256, 400),
    (64, [4, 32, 32, 1], "relu", 2048, 64, 6_400),
    (512, [2, 16, 1], "tanh", 128, 128, 1_500),
    (12, [384, 64, 1], "relu", 2048, 128, 800),
    (128, [10, 16, 16, 16, 1], "silu", 1024, 32, 3_200),
]


def train(stack, _report):
    session = Session()
    fit_stacked([Logbook(job) for job in stack], session)
    assert "could not" not in session.notes[0], session.notes


def seconds(hardware, members, sizes, activation, rows, batch, steps):
    x = np.random.default_rng(0).normal(size=(rows, sizes[0]))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=np.sin(x.sum(axis=1)))
    dataset = tables.load(config.Data("table", target="y"), frame)
    everything = split(dataset, config.Validation("none"))
    design = Architecture("mlp", tuple(sizes[1:-1]), activation=activation)
    epochs, cores = steps * batch // rows, usable_cores() if hardware.is_one_cpu else 1
    jobs = [
        Ensemble(
            Recipe(design, Optimizer("adam", float(lr)), max_epochs=epochs, batch_size=batch),
            everything,
            seed,
            hardware,
        )
        for seed, lr in enumerate(np.geomspace(1e-3, 1e-2, members))
    ]
    start = time.perf_counter()
    pieces = [Work(partial(train, stack), 1, sys.exit) for stack in form_stacks(jobs, cores)]
    spread_over(cores, pieces, lambda _share: None)
    return time.perf_counter() - start


def compare(shapes, hardware):
    rows = []
    for *shape, steps in shapes:
        members, sizes, activation, _, batch = shape
        seconds(hardware, *shape, steps)  # compiles
        short, long = (min(seconds(hardware, *shape, n * steps) for _ in range(2)) for n in (1, 3))
        ours = (long - short) / (2 * steps) * 1e6
        arguments = dict(
            zip(("members", "sizes", "activation", "rows", "batch"), shape, strict=True)
        )
        jax = peer("jax", "stacked_jax.py", **arguments, steps=steps // 4)
        name = f"K={members}, {'-'.join(map(str, sizes))} {activation}, B={batch}"
        rows.append([name, jax, ours, jax / ours])
    rows.append(["Geometric mean", "", "", geometric_mean(row[-1] for row in rows)])
    print_table(["Shape", "JAX µs", "nnfit µs", "Speed-up"], rows)


if __name__ == "__main__":
    compare(SHAPES, Hardware())
