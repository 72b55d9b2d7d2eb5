"""The default command and thermometer sweeps, whole process, beside stock Hydra and Lightning.

    python benchmarks/thermometer.py [standard | release]

With `standard`, only one fit on the standard engine is compared, and with `release`, only this code
and the last release.
"""

import sys
import tempfile
from statistics import median

from harness import PEERS, TRAIN, print_table, released, timed

RATES = "optimizer.lr=0.001,0.002,0.003,0.005,0.007,0.01,0.02,0.03"
STOCK = [sys.executable, PEERS / "stock_lightning.py"]
LEAN = [sys.executable, PEERS / "lean_lightning.py"]
BARE = [sys.executable, PEERS / "bare_loop.py"]


def scaled(start_up, one, several, count):
    """Seconds for 256 jobs, from those for one and for `count`. Start-up is paid once, and
    a job counts at the lower of the two estimates."""
    return one + 255 * min((several - one) / (count - 1), one - start_up)


def sweep(seeds, cache, *overrides):
    command = [*TRAIN, "-m", RATES, f"seed=range({seeds})", *overrides]
    return timed(command, env={"XDG_CACHE_HOME": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/i"})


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
    """Medians of five pairs, taken in turn."""
    rows = []
    for name, overrides in {"One run": [], "256 jobs": ["-m", RATES, "seed=range(32)"]}.items():
        pairs = [
            [timed([*TRAIN, *overrides], env=env).seconds for env in (released(), None)]
            for _ in range(6)
        ][1:]  # the first compiles the release's bytecode
        before, now = map(median, zip(*pairs, strict=True))
        rows.append([name, before, now, now / before])
    print_table(["Command", "Release s", "Now s", "Ratio"], rows)


def main():
    timed(TRAIN)  # fills the disk cache and Python's bytecode cache, for both sides
    if sys.argv[1:] == ["standard"]:
        return standard_engine(timed(STOCK))
    if sys.argv[1:] == ["release"]:
        return beside_release()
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
    for name, seeds, overrides, peer in [
        ("256 jobs", 32, [], stock_sweep),
        ("256 jobs, validation=none", 32, ["validation=none"], bare_sweep),
        ("2,560 jobs", 320, [], 10 * stock_sweep),
    ]:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = sweep(seeds, cache, *overrides), sweep(seeds, cache, *overrides)
        times = cold.seconds, warm.seconds
        rows.append(
            [name, peer, *times, *(peer / t for t in times), cold.megabytes, warm.megabytes]
        )
    header = ["Peer s", "Cold s", "Warm s", "Cold speed-up", "Warm speed-up", "Cold MB", "Warm MB"]
    print_table(["Sweep", *header], rows)


if __name__ == "__main__":
    main()
