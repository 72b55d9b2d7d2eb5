"""Microseconds per Adam step of K networks, beside JAX's `jit(vmap(scan))`, both after compiling.

nnfit's side is the engine as a sweep runs it: stacks in forked workers, on Lightning's Trainer,
shuffling as they go. It is the difference between a long and a short training, which
leaves out start-up and logging, of which JAX's side has none. The share of the peak counts
only the multiply-adds of matrix products, against a loop of nothing but multiply-adds on each core.
"""

import argparse
import sys
import time
import timeit
from functools import partial
from itertools import pairwise
from statistics import geometric_mean

import numpy as np
import pandas as pd
import torch

from harness import peer, print_table
from nnfit import config
from nnfit.data import tables
from nnfit.engines.ensemble import Ensemble, Hardware
from nnfit.engines.logbook import Logbook
from nnfit.engines.session import Session
from nnfit.engines.stacked.engine import fit_stacked
from nnfit.engines.stacked.graphs import Arguments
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


def peak_flops():
    """Of all cores at once, each on twelve independent chains of multiply-adds in registers."""
    from nnfit.engines.stacked.native import ir, kernel

    lanes, rounds, cores = kernel.processor(torch.float32).lanes, 2 * 10**8, usable_cores()
    kind, half = ir.vector(torch.float32, lanes), ir.literal(0.5, torch.float32)
    f = ir.Function("void @run(ptr %workspace, ptr %arguments, i64 %members, i64 %steps)")
    chains = [ir.literal(n, torch.float32) for n in range(2, 14)]
    with f.loop("%steps", carried=chains, kind=kind):
        operands = f"{kind} {half}, {kind} {half}"
        chains[:] = [f.value(f"call {kind} @llvm.fma({kind} {x}, {operands})") for x in chains]
    for x in chains:
        f.do(f"store volatile {kind} {x}, ptr %workspace, align 1")
    run = kernel.Kernel(kernel.machine_code(f"@workspace_bytes = constant i64 64\n{f}"))

    def seconds(count):
        steps = Arguments([], [], [], [torch.zeros(()).expand(count, 1)])
        pieces = [Work(lambda _report: run(steps), 1, sys.exit)] * cores
        return min(timeit.repeat(lambda: spread_over(cores, pieces, lambda _: None), number=1))

    return cores * rounds * len(chains) * lanes * 2 / (seconds(rounds + 1) - seconds(1))


def product_flops(members, sizes, batch):
    """Three products a layer, less the one for the gradient of the inputs."""
    weights = sum(a * b for a, b in pairwise(sizes))
    return 2 * members * batch * (3 * weights - sizes[0] * sizes[1])


def compare(shapes, hardware):
    rows, peak = [], peak_flops() if hardware.is_one_cpu else None
    for *shape, steps in shapes:
        members, sizes, activation, _, batch = shape
        seconds(hardware, *shape, steps // 4)  # compiles
        short, long = (min(seconds(hardware, *shape, n * steps) for _ in range(2)) for n in (1, 3))
        ours = (long - short) / (2 * steps) * 1e6
        arguments = dict(
            zip(("members", "sizes", "activation", "rows", "batch"), shape, strict=True)
        )
        jax = peer("jax", "stacked_jax.py", **arguments, steps=steps // 4)
        name = f"K={members}, {'-'.join(map(str, sizes))} {activation}, B={batch}"
        share = f"{product_flops(members, sizes, batch) / ours * 1e6 / peak:.0%}" if peak else ""
        rows.append([name, jax, ours, jax / ours, share])
    rows.append(["Geometric mean", "", "", geometric_mean(row[3] for row in rows), ""])
    of_peak = f"Of the peak, {peak / 1e9:,.0f} GFLOPS" if peak else ""
    print_table(["Shape", "JAX µs", "nnfit µs", "Speed-up", of_peak], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    numbers = range(len(SHAPES))
    parser.add_argument("--shapes", type=int, nargs="+", choices=numbers, default=numbers)
    compare([SHAPES[number] for number in parser.parse_args().shapes], Hardware())
