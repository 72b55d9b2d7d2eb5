import pytest

from nnfit.config.composing import compose
from nnfit.pipeline.plan import Planner


@pytest.fixture
def problem(tmp_path, monkeypatch):
    """What a run would make of this table, whose target is y, before any training."""
    monkeypatch.chdir(tmp_path)

    def of(frame, *overrides, data="table"):
        frame.to_csv("t.csv", index=False)
        config = compose([f"data={data}", "data.path=t.csv", "data.target=y", *overrides])[0].config
        return Planner().plan(config).problem

    return of
