"""The default command and thermometer sweeps, whole process, beside stock Hydra and Lightning.

Each part can be run alone:

    standard   one fit on the standard engine, beside Lightning doing the same work
    release    one run and 256 jobs, beside the last release
    scaling    256 and 2,560 jobs, in lone runs
"""

import argparse
import sys
from statistics import median

from harness import PEERS, TRAIN, cold_and_warm, print_table, released, timed

RATES = "optimizer.lr=0.001,0.002,0.003,0.005,0.007,0.01,0.02,0.03"
STOCK = [sys.executable, PEERS / "stock_lightning.py"]
LEAN = [sys.executable, PEERS / "lean_lightning.py"]
BARE = [sys.executable, PEERS / "bare_loop.py"]


def scaled(start_up, one, several, count):
    """Seconds for 256 jobs, from those for one and for `count`. Start-up is paid once, and
    a job counts at the lower of the two estimates."""
    return one + 255 * min((several - one) / (count - 1), one - start_up)


def sweep(jobs):
    return ["-m", RATES, f"seed=range({jobs // len(RATES.split(','))})"]


def standard_engine(stock):
    """One network on the standard engine, beside Lightning doing the same work and no more."""
    alone = [*TRAIN, "engine=standard", "validation=none"]
    commands = {
        "Stock Lightning: no validation, logger, checkpoints or bar": [*LEAN, 5000],
        "nnfit train engine=standard validation=none": alone,
    }
    rows = [[name, timed(command).seconds] for name, command in commands.items()]
    print_table(["One fit", "Seconds"], [["Stock Lightning on its defaults", stock.seconds], *rows])


def beside_release():
    """Medians of three rounds, in which the two take turns."""
    timed(TRAIN, env=released())  # compiles the release's bytecode
    rows = []
    for name, overrides in {"One run": [], "256 jobs": sweep(256)}.items():
        rounds = [
            [each.seconds for env in (released(), None) for each in cold_and_warm(overrides, env)]
            for _ in range(3)
        ]
        rows.append([name, *map(median, zip(*rounds, strict=True))])
    seconds = [f"{side} {cache} s" for side in ("Release", "Now") for cache in ("cold", "warm")]
    print_table(["Command", *seconds], rows)


def scaling():
    """A sweep's lone run is the median of those just before and after it, on a like cache."""
    rows, before = [], [cold_and_warm([]) for _ in range(2)]
    for jobs in (256, 2560):
        timings, after = cold_and_warm(sweep(jobs)), [cold_and_warm([]) for _ in range(2)]
        for n, cache in enumerate(("cold", "warm")):
            lone, seconds = median(pair[n].seconds for pair in before + after), timings[n].seconds
            rows.append([f"{jobs:,} jobs, {cache}", seconds, lone, seconds / lone])
        before = after
    print_table(["Sweep", "Seconds", "Lone run s", "In lone runs"], rows)


def everything():
    ours = [timed([*TRAIN, "optimizer=adam"]) for _ in range(5)]
    _, stock, _ = sorted(timed(STOCK) for _ in range(3))
    seconds = median(each.seconds for each in ours)
    print_table(
        ["One run", "Seconds", "Peak MB", "Speed-up"],
        [
            ["Stock Hydra and Lightning", stock.seconds, stock.megabytes, ""],
            ["nnfit", seconds, max(each.megabytes for each in ours), stock.seconds / seconds],
        ],
    )
    standard_engine(stock)
    beside_release()
    scaling()
    stock_sweep = scaled(
        timed([*STOCK, "--help"]).seconds,
        stock.seconds,
        timed([*STOCK, "-m", "seed=0,1"]).seconds,
        2,
    )
    bare_sweep = scaled(
        timed([*BARE, 0]).seconds, timed([*BARE, 1]).seconds, timed([*BARE, 9]).seconds, 9
    )
    rows = []
    for name, jobs, overrides, peer in [
        ("256 jobs", 256, [], stock_sweep),
        ("256 jobs, validation=none", 256, ["validation=none"], bare_sweep),
        ("2,560 jobs", 2560, [], 10 * stock_sweep),
    ]:
        cold, warm = cold_and_warm([*sweep(jobs), *overrides])
        times = cold.seconds, warm.seconds
        rows.append(
            [name, peer, *times, *(peer / t for t in times), cold.megabytes, warm.megabytes]
        )
    header = ["Peer s", "Cold s", "Warm s", "Cold speed-up", "Warm speed-up", "Cold MB", "Warm MB"]
    print_table(["Sweep", *header], rows)


def main():
    parts = {
        "standard": lambda: standard_engine(timed(STOCK)),
        "release": beside_release,
        "scaling": scaling,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts)
    part = parts.get(parser.parse_args().part, everything)
    timed(TRAIN)  # fills the disk cache and Python's bytecode cache
    part()


if __name__ == "__main__":
    main()
