"""The stacked engine on a GPU: a step beside JAX on the same GPU, then a whole 10,000-job sweep.

The JAX environment needs `jax[cuda]`. `--smoke` runs the same code on the CPU, at a tiny size.
"""

import os
import sys

import torch

from harness import TRAIN, print_table, timed
from nnfit.engines.ensemble import Hardware
from thermometer import RATES
from throughput import compare

# members, layer sizes, activation, rows, batch, steps
SHAPES = [
    (10_000, [1, 13, 1], "tanh", 11, 11, 5_000),
    (256, [8, 128, 128, 1], "tanh", 4096, 256, 1_600),
]


def sweep(seeds, *overrides):
    command = [*TRAIN, "-m", RATES, f"seed=range({seeds})", "hydra.launcher.workers=1"]
    seconds = timed([*command, "validation=none", *overrides]).seconds
    jobs = seeds * len(RATES.split(","))
    print_table(["Thermometer jobs", "Seconds, whole command"], [[f"{jobs:,}", seconds]])


def main():
    if "--smoke" in sys.argv:
        compare([(2, [1, 13, 1], "tanh", 11, 11, 50)], Hardware(compile=False))
        sweep(1, "trainer.max_epochs=5")
    elif torch.cuda.is_available():
        print(torch.cuda.get_device_name(), end="\n\n")
        # JAX would otherwise fall back to the CPU, or claim memory that torch already holds.
        os.environ.update(JAX_PLATFORMS="cuda", XLA_PYTHON_CLIENT_PREALLOCATE="false")
        compare(SHAPES, Hardware("cuda"))
        sweep(1_250, "accelerator=gpu")
    else:
        print("There is no GPU on this machine, so nothing was timed.")


if __name__ == "__main__":
    main()
