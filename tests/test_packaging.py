import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_trains_and_sweeps_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert "hydra_plugins/__init__.py" not in wheel.namelist()
    code = """
from nnfit.cli import main
from nnfit.config.composing import CONF
assert "site" in CONF.parts, CONF
main(["train", "-m", "seed=0,1", "trainer.max_epochs=5", "hydra.sweep.dir=out"])"""
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, check=True)
    assert json.loads((tmp_path / "out/1/metrics.json").read_text())["status"] == "ok"
    assert (tmp_path / "out/report.html").exists()
