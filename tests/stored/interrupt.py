"""Store runs that were stopped midway: `python tests/stored/interrupt.py`.

Beside each lie the predictions of the same command left to finish. As with write.py, run this only
on the commit that writes the format.
"""

import json
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from nnfit.cli import run
from nnfit.engines.session import Session
from nnfit.record import FORMAT

HOME = Path(__file__).resolve().parent / f"format{FORMAT}-interrupted"
TABLE = "data=table data.path=rows.csv data.target=y validation=kfold validation.folds=2"
MLP = f"{TABLE} model=mlp model.width=4 model.depth=1 optimizer=adamw data.batch_size=8"
SHORT = "trainer.max_epochs=12 trainer.record=false"
# By folder: the arguments, and the share of the work after which the run is stopped.
RUNS = {
    "stacked": (f"model.width=4 {SHORT}", 0.5),
    "standard": (f"{MLP} engine=standard {SHORT}", 0.55),
    "lm": (f"{TABLE} optimizer=lm model.width=3 {SHORT}", 0.5),
    "defaults": (f"{TABLE} {SHORT}", 0.5),
    "sweep": (f"-m model.width=2,3 seed=0,1 {SHORT}", 0.5),
}


def write_rows():
    a, b = np.random.default_rng(0).normal(size=(2, 48)).round(3)
    rows = pd.DataFrame({"a": a, "b": b, "y": (np.sin(2 * a) * b).round(3)})
    rows.to_csv("rows.csv", index=False)
    rows[:8].assign(reading=range(20, 100, 10)).to_csv("new.csv", index=False)


def stopping(share, spared):
    """Interrupts at `share` of an engine's call, once that many calls have ended."""
    sessions, tick = [], Session.tick

    def method(session, module, done):
        if not any(session is each for each in sessions):
            sessions.append(session)
        if len(sessions) > spared and done >= share:
            session.interrupt()
        tick(session, module, done)

    return patch.object(Session, "tick", method)


def nnfit(*arguments, code=0):
    if run(list(arguments)) != code:
        sys.exit(1)


def strip():
    """Drop what nnfit never reads back, which is also what names this machine's paths."""
    for pattern in ("events.*", "*.html", "*.log", ".lock", "hydra.yaml"):
        for path in Path().rglob(pattern):
            path.unlink()
    Path("sweep/multirun.yaml").write_text("{}\n")  # only its presence counts
    for path in Path().rglob("launch.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"directory": "."}) + "\n")


def main():
    torch.set_num_threads(1)  # so that every job trains in this process
    with TemporaryDirectory() as scratch, chdir(scratch):
        write_rows()
        for name, (arguments, share) in RUNS.items():
            is_sweep = name == "sweep"
            train = ["train", *arguments.split()]
            key = "hydra.sweep.dir" if is_sweep else "hydra.run.dir"
            with stopping(share, spared=is_sweep):
                nnfit(*train, f"{key}={name}", code=130)
            nnfit(*train, f"{key}=whole")
            for job in ("0", "3") if is_sweep else ("",):
                output = f"output={name}{job}.expected.csv"
                nnfit("predict", f"run={Path('whole', job)}", "input=new.csv", output)
            shutil.rmtree("whole")
        strip()
        shutil.rmtree(HOME, ignore_errors=True)
        shutil.copytree(scratch, HOME)


if __name__ == "__main__":
    main()
