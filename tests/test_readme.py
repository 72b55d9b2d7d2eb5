import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from nnfit.cli import run

ROOT = Path(__file__).parents[1]


def test_every_nnfit_command_in_the_readme_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["cells.csv", "later.csv"]):
        volts = np.random.default_rng(seed).uniform(0, 5, 30)
        pd.DataFrame({"volts": volts, "load": np.sqrt(1 + volts)}).to_csv(name, index=False)
    commands = re.findall(r"^nnfit .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    commands = [line for line in commands if not line.startswith("nnfit fits")]
    assert len(commands) >= 7
    for command in commands:
        assert run(shlex.split(command, comments=True)[1:]) == 0, command
    assert len(pd.read_csv("predicted.csv")) == 30


def test_every_link_in_the_manual_leads_to_a_file():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
