"""Kills at random moments, memory over a long sweep, and the refusal of each stated limit."""

import argparse
import json
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

from harness import TRAIN, print_table, timed

TABLE = "data=table data.path=rows.csv data.target=y validation=kfold validation.folds=2"
NOISY = (
    f"{TABLE} model=mlp model.width=16 model.dropout=0.1 optimizer=adamw schedule=cosine "
    "data.batch_size=32 trainer.patience=20"
)
BENDS = "activation=tanh,relu,silu,gelu"  # a stack each, so that some end while others train
VICTIMS = {
    "stacked run": f"{NOISY} engine=stacked trainer.max_epochs=200",
    "standard run": f"{NOISY} engine=standard trainer.max_epochs=20",
    "table run, three recipes": f"{TABLE} trainer.max_epochs=30",
    "stacked sweep": f"{NOISY} trainer.max_epochs=60 -m seed=range(6) {BENDS}",
    "standard sweep": f"{NOISY} engine=standard trainer.max_epochs=6 -m seed=range(6)",
}
READERS = {
    ".json": json.loads,
    ".yaml": yaml.safe_load,
    ".msgpack": msgspec.msgpack.decode,
    ".html": lambda content: content.rstrip().endswith(b"</html>"),
    ".csv": lambda content: content.endswith(b"\n"),
}
CAP = 2 * 10**9


def write_rows(folder):
    x = np.random.default_rng(0).normal(size=(300, 3))
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=np.sin(2 * x[:, 0]) * x[:, 1])
    frame.to_csv(folder / "rows.csv", index=False)


def start(kind, folder, env, sign="train.log"):
    """Returns once a file called `sign` is there: by default, when training begins."""
    words = VICTIMS[kind].split()
    key = "hydra.sweep.dir" if "-m" in words else "hydra.run.dir"
    command = [*TRAIN, *words, "trainer.checkpoint_seconds=0.05", f"{key}={folder}"]
    process = subprocess.Popen(
        command, cwd=folder.parent, env=env, stdout=subprocess.DEVNULL, start_new_session=True
    )
    while not any(path.exists() for path in (folder / sign, *folder.glob(f"[0-9]*/{sign}"))):
        if process.poll() is not None:
            sys.exit(f"{command} ended with {process.returncode}.")
        time.sleep(0.005)
    return process


def is_sound(path):
    try:
        if path.suffix == ".pt":
            return zipfile.ZipFile(path).testzip() is None
        content = path.read_bytes()
        return path.suffix not in READERS or (
            bool(content) and READERS[path.suffix](content) is not False
        )
    except zipfile.BadZipFile, ValueError, yaml.YAMLError:
        return False


def results(folder):
    """Which files there are, the results byte for byte, and every point in TensorBoard."""
    found = Counter()
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if path.name.startswith("events."):
            for event in map(Event.FromString, RawEventFileLoader(str(path)).Load()):
                values = event.summary.value
                found.update((name.parent, event.step, v.tag, repr(v.simple_value)) for v in values)
        elif path.name in ("model.pt", "metrics.json", "leaderboard.csv"):
            found[name, path.read_bytes()] += 1
        elif path.name != ".lock":
            found[name] += 1
    return found


def finished(folder):
    """When each finished job's model was written."""
    paths = folder.rglob("metrics.json")
    jobs = [path.parent for path in paths if b'"status": "ok"' in path.read_bytes()]
    return {job: (job / "model.pt").stat().st_mtime_ns for job in jobs}


def kills(count):
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryDirectory(dir="/dev/shm") as tmp,
    ):
        home, env = Path(scratch), os.environ | {"TMPDIR": tmp}
        if home.stat().st_dev == Path(tmp).stat().st_dev:
            sys.exit(f"{home} and {tmp} must be on different filesystems.")
        write_rows(home)

        def reference(kind):
            process = start(kind, home / kind, env)
            began = time.time()
            if process.wait():
                sys.exit(f"The {kind} failed by itself.")
            ended = max(path.stat().st_mtime for path in (home / kind).rglob("*"))
            return ended - began, results(home / kind)

        def trial(number):
            kind, draw = list(VICTIMS)[number % len(VICTIMS)], random.Random(number)
            seconds, expected = references[kind]
            # One round in five is timed from when the folder can first be resumed, in start-up.
            sign = "train.log" if number // len(VICTIMS) % 5 else "launch.json"
            while True:  # until a kill finds the process alive
                folder = home / f"{number}-{draw.getrandbits(32)}"
                process, began = start(kind, folder, env, sign), time.time()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(draw.uniform(0, seconds))
                if process.poll() is None:
                    draw.choice([os.kill, os.killpg])(process.pid, signal.SIGKILL)
                if process.wait() == -signal.SIGKILL:
                    break
                if process.returncode:
                    sys.exit(f"The {kind} failed by itself.")
                seconds = time.time() - began  # the reference was slower, as on a cold cache
            corrupt = [p for p in folder.rglob("*") if p.is_file() and not is_sound(p)]
            done, saved = finished(folder), any(folder.rglob("checkpoints/*.pt"))
            code = subprocess.call([*TRAIN, f"resume={folder}"], env=env, stdout=subprocess.DEVNULL)
            lost = done.items() - finished(folder).items()
            differs = bool(code) or results(folder) != expected
            return kind, np.array([1, saved, len(done), len(corrupt), len(lost), differs])

        # One at a time: a trial that ran slower than its reference would always be killed early.
        kinds = list(VICTIMS)[:count]
        references = {kind: reference(kind) for kind in kinds}
        trials = list(map(trial, range(count)))
    totals = {kind: sum(row for each, row in trials if each == kind) for kind in kinds}
    totals["all"] = sum(totals.values())
    at_stake = ["kills", "with a checkpoint", "jobs done by then"]
    harm = ["corrupt files", "jobs lost", "results differ"]
    print_table(["killed", *at_stake, *harm], [[kind, *row] for kind, row in totals.items()])
    # Kills that found nothing to harm would show nothing.
    return totals["all"][: len(at_stake)].all() and not totals["all"][len(at_stake) :].any()


def memory(jobs):
    """In one process, where a leak would add up. Workers would hide it by ending."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            *TRAIN, "-m", f"seed=range({jobs})", "engine=standard", "validation=holdout",
            "trainer.max_epochs=20", "hydra.launcher.workers=1", f"hydra.sweep.dir={scratch}",
        ]  # fmt: skip
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        resident = {}
        # The last job is left out, since the report is drawn right after it.
        for done in sorted({max(jobs * tenths // 10, 1) for tenths in (1, 3, 5, 7)} | {jobs - 1}):
            while len(list(Path(scratch).glob("*/metrics.json"))) < done:
                if process.poll() is not None:
                    sys.exit(f"{command} ended with {process.returncode}.")
                time.sleep(0.02)
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            resident[done] = pages * resource.getpagesize() / 2**20
        process.wait()
    print_table(["standard-engine jobs done", "resident MB"], resident.items())
    return process.returncode == 0 and max(resident.values()) < 1.05 * min(resident.values())


def write_oversized(folder):
    def table(name, header, rows):
        with (folder / name).open("w") as file:
            file.write(f"{header}\n")
            file.writelines(rows)

    def sparse(name, start, size):
        (folder / name).write_bytes(start)
        os.truncate(folder / name, size)

    def columns(count):
        return ",".join(["y", *(f"c{n}" for n in range(1, count))])

    table("few.csv", "x,y", (f"{n},{n * n}.5\n" for n in range(4)))
    table("long.csv", "x,y", ["1,2\n3,5\n" * 500_000] * 21)
    table("wide.csv", columns(5_001), (",".join([str(n)] * 5_001) + "\n" for n in range(20)))
    table("classes.csv", "x,y", (f"{n},k{n % 1_001}\n" for n in range(10_010)))
    table("rows.csv", "x,y", (f"{n},{n % 7}.5\n" for n in range(1_001)))
    table("line.csv", "x,y", ["1," + "a" * 5_000_000 + "\n"])
    table("texts.csv", "text,y", (f"some words,k{n % 2}\n" for n in range(500_001)))
    table("users.csv", "user,item,y", (f"u{n},i{n % 9},{n % 5}\n" for n in range(1_000_001)))
    zeros = np.zeros(1_000_001, np.int8)
    cells = pd.DataFrame(dict.fromkeys(columns(500).split(","), zeros), copy=False)
    cells.to_parquet(folder / "cells.parquet")
    sparse("huge.csv", b"x,y\n1,2\n", 4_100_000_000)
    sparse("huge.xlsx", b"PK\x03\x04", 210_000_000)
    for name in ("a", "b"):
        (folder / "images" / name).mkdir(parents=True)
        for number in range(5):
            Image.new("1", (8, 8)).save(folder / "images" / name / f"{number}.png")
    Image.new("1", (14_000, 14_000)).save(folder / "images" / "a" / "0.png")


def limits():
    table = "data=table data.target=y data.path="
    # By limit: the arguments, and words that the refusal has to hold.
    cases = {
        "jobs in a grid": ("-m seed=range(1000000000)", "50,000"),
        "width": ("model.width=1000000", "16,384"),
        "depth": ("model.depth=1000000", "256"),
        "parameters": ("model.width=16384 model.depth=200", "500,000,000"),
        "parameters for lm": ("optimizer=lm model.width=2000", "5,000"),
        "networks in a run": (f"{table}rows.csv validation=kfold validation.folds=100 "
                              "model.replicas=256", "5,000"),
        "leave-one-out rows": (f"{table}rows.csv validation=loo", "1,000"),
        "fewest rows": (f"{table}few.csv", "at least 5"),
        "rows": (f"{table}long.csv", "20,000,000"),
        "columns": (f"{table}wide.csv", "5,000"),
        "cells": (f"{table}cells.parquet", "500,000,000"),
        "classes": (f"{table}classes.csv", "1,000"),
        "length of a line": (f"{table}line.csv", "line"),
        "size of a text file": (f"{table}huge.csv", "4,000 MB"),
        "size of a workbook": (f"{table}huge.xlsx", "200 MB"),
        "texts": ("data=text data.path=texts.csv", "500,000"),
        "users": ("data=ratings data.path=users.csv data.target=y", "1,000,000"),
        "side of images": ("data=images data.size=100000", "1,024"),
        "pixels of an image": ("data=images data.path=images", "pixels"),
    }  # fmt: skip
    # The cap is on memory that is written to. Address space would count torch's idle libraries.
    capped, rows = ["prlimit", f"--data={CAP}", *TRAIN], []
    with tempfile.TemporaryDirectory() as scratch:
        write_oversized(Path(scratch))
        for name, (arguments, words) in cases.items():
            ended = timed([*capped, *arguments.split()], scratch, codes=range(-64, 256))
            plain = ended.output.startswith("Error: ") and ended.output.count("\n") == 1
            if not (refused := plain and words in ended.output):
                print(f"{name}: {ended.output}", file=sys.stderr)
            rows.append([name, "yes" if refused else "NO", ended.seconds])
    print_table(["limit", "refused under 2 GB", "seconds"], rows)
    return all(refused == "yes" and seconds < 5 for _, refused, seconds in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["kills", "memory", "limits"])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=200)
    given = parser.parse_args()
    parts = {
        "kills": lambda: kills(given.kills),
        "memory": lambda: memory(given.jobs),
        "limits": limits,
    }
    if missed := [
        name for name, part in parts.items() if given.only in (None, name) and not part()
    ]:
        sys.exit(f"Missed: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
