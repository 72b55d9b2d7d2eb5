"""docs/firmware.md, as typed."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from nnfit.cli import run

PAGE = (Path(__file__).parents[2] / "docs" / "firmware.md").read_text()


def log(name, seed, offset=0.0):
    """A sensor with a thermocouple's slope and bends."""
    random = np.random.default_rng(seed)
    celsius = random.uniform(0, 1000, 120)
    mv = 0.04 * celsius + 0.3 * np.sin(celsius / 200) + random.normal(offset, 0.002, 120)
    pd.DataFrame({"mv": mv, "celsius": celsius}).to_csv(name, index=False)


def test_a_sensor_goes_from_readings_to_firmware(runners, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log("readings.csv", 0)
    log("next_month.csv", 1, offset=0.1)
    for line in re.findall(r"^nnfit (.*)", PAGE, re.MULTILINE):
        assert run(shlex.split(line)) == 0, line
    assert "recalibrat" in capsys.readouterr().out.lower()

    runners.needs("cc")
    snippet = re.search(r"```c\n(.*?)```", PAGE, re.DOTALL)[1].replace("{", "{{").replace("}", "}}")
    main = """int main(void) {{
        double c, margin;
        if (to_celsius(60, &c, &margin) || !to_celsius(20.2795, &c, &margin)) return 1;
        return fabs(c - 500) > 0.1 || margin > 0.2;
    }}"""
    subprocess.run([runners.compiled(Path("sensor.h"), snippet + main)], check=True)

    runners.needs("arm-none-eabi-gcc")
    assert run(["export", "run=sensor", "output=model.h"]) == 0
    assert runners.firmware_bytes(Path("model.h")) < 16_000
