import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def runners():
    """What runs a header or a workbook, and `needs(tool)`, which skips a test without it."""

    def needs(tool):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")

    return SimpleNamespace(**runpy.run_path(ROOT / "benchmarks" / "export_runners.py"), needs=needs)
