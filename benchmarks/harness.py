"""What the benchmarks share: timing whole processes, finding data and peers, printing tables."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "33b2d5e"
PEERS = ROOT / "benchmarks" / "peers"
DATA = Path(os.environ.get("NNFIT_DATA", ROOT.parent / "shared" / "data"))
# Without -P the script's own folder would come before the release on PYTHONPATH.
TRAIN = [sys.executable, "-P", str(ROOT / "src" / "train.py")]
NNFIT = [str(Path(sys.executable).with_name("nnfit"))]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Timed(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the process and its workers together, shared pages counted once
    output: str


def timed(command, cwd=None, env=None, codes=(0,)) -> Timed:
    """Run `command`, in a scratch folder unless `cwd` is given."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(
            [str(part) for part in command],
            cwd=cwd or scratch,
            env=os.environ | (env or {}),
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            time.sleep(0.005)
            if time.perf_counter() % 0.5 < 0.006:
                peak = max(peak, _family_megabytes(process.pid))
        seconds, process.returncode = (
            time.perf_counter() - start,
            os.waitstatus_to_exitcode(ended[1]),
        )
        output.seek(0)
        text = output.read()
    if process.returncode not in codes:
        sys.exit(f"{command} ended with {process.returncode}:\n{text}")
    return Timed(seconds, max(peak, ended[2].ru_maxrss / 1024), text)


def _family_megabytes(pid) -> float:
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        if not children:
            return 0.0  # the process's own peak comes from wait4
        rollups = [Path(f"/proc/{each}/smaps_rollup").read_text() for each in (pid, *children)]
    except OSError:
        return 0.0
    return sum(int(text.split("Pss:")[1].split()[0]) for text in rollups if text) / 1024


def peer(environment, script, **arguments):
    """Run one of peers/ in its own environment, which `make peers` builds, and read its JSON."""
    python = ROOT / ".peers" / environment / "bin" / "python"
    output = timed([python, PEERS / script, json.dumps(arguments)]).output
    return json.loads(output.splitlines()[-1])


@cache
def released():
    """The environment in which a Python process imports the last release in place of this code."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.check_output(["git", "archive", RELEASE, "src", "conf"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    # The release's Hydra starts on Python 3.14 only without this check.
    unchecked = "import argparse; argparse.ArgumentParser._check_help = lambda *_: None"
    Path(folder, "src", "sitecustomize.py").write_text(unchecked)
    return {"PYTHONPATH": f"{folder}/src"}


def cold_and_warm(overrides, environment=None):
    """`nnfit train` timed on an empty compile cache, and then on the cache that it left."""
    with tempfile.TemporaryDirectory() as cache:
        places = {"XDG_CACHE_HOME": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
        return [timed([*TRAIN, *overrides], env=places | (environment or {})) for _ in range(2)]


def train(*overrides):
    """A whole `nnfit train` process: its timing and its metrics."""
    with tempfile.TemporaryDirectory() as folder:
        timing = timed([*TRAIN, *overrides, f"hydra.run.dir={folder}"])
        return timing, json.loads(Path(folder, "metrics.json").read_text())


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:,.4g}" if isinstance(cell, float) and cell < 1e4 else cell for cell in row)
        print("|", " | ".join(f"{c:,.0f}" if isinstance(c, float) else str(c) for c in cells), "|")
    print(flush=True)
