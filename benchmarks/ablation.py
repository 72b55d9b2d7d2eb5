"""Sweeps that vary the network, whole process, beside the last release, cold and warm.

Cold is the first command with an empty compile cache, and warm the same command again.
"""

import argparse

from harness import DATA, TRAIN, cold_and_warm, print_table, released, timed
from nnfit.config.quoting import quote

CONCRETE = quote(str(DATA / "uci" / "concrete.csv"))
ABLATIONS = {
    "thermometer": [
        "activation=tanh,relu,gelu,silu,sigmoid,softplus",
        *("model.width=8,16,32", "model.depth=1,2", "seed=range(4)"),
    ],
    "concrete": [
        *("data=table", f"data.path={CONCRETE}", "data.target=compressive_strength", "model=mlp"),
        "activation=tanh,relu,gelu,silu",
        *("model.width=16,32,64", "model.depth=1,2,3", "seed=range(3)"),
    ],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ABLATIONS, help="one of the sweeps")
    options = parser.parse_args()
    for environment in (released(), None):
        timed(TRAIN, env=environment)  # fills the disk cache and Python's bytecode cache
    rows = []
    for name in [options.only] if options.only else ABLATIONS:
        before, now = (
            [timing.seconds for timing in cold_and_warm(["-m", *ABLATIONS[name]], env)]
            for env in (released(), None)
        )
        rows.append([name, *before, *now, *(b / n for b, n in zip(before, now, strict=True))])
    seconds = [f"{side} {cache} s" for side in ("Release", "Now") for cache in ("cold", "warm")]
    print_table(["Ablation", *seconds, "Cold speed-up", "Warm speed-up"], rows)


if __name__ == "__main__":
    main()
