import sys
from pathlib import Path

import pytest


@pytest.fixture
def write(train, monkeypatch):
    """Writes a file under the current folder. The module `mine` is forgotten afterwards."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("nnfit.sweep.folder.LEADERS", 0)
    monkeypatch.setattr("nnfit.pipeline.run.illustrate", lambda *_: None)

    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    yield write
    sys.modules.pop("mine", None)
