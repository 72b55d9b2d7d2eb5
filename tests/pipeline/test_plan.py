"""What the plan chooses on machines that lack something."""

import sys

import pandas as pd
import pytest
import torch

from nnfit.config.composing import compose
from nnfit.data import tables
from nnfit.networks.convolutional import halving_pool
from nnfit.pipeline.plan import Planner
from nnfit.spec import Images

FRAME = pd.DataFrame({"x": torch.linspace(0, 3, 30)}).eval("y = x * x")


def plan(*overrides):
    config = compose(["data=table", "data.target=y", *overrides])[0].config
    return Planner(tables.load(config.data, FRAME)).plan(config)


def test_default_recipes_on_mps_need_no_float64(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert torch.float64 in {ensemble.dtype for ensemble in plan().ensembles}
    assert {ensemble.dtype for ensemble in plan("accelerator=mps").ensembles} == {torch.float32}


def test_a_plan_for_the_cpu_asks_nothing_of_cuda(monkeypatch):
    for name in ("is_available", "device_count", "init"):
        monkeypatch.setattr(torch.cuda, name, lambda: pytest.fail("CUDA was asked"))
    assert plan("accelerator=cpu").ensembles[0].hardware.accelerator == "cpu"


@pytest.mark.parametrize("shape", [(2, 3), (8, 8), (15, 7), (31, 28)])
def test_the_pool_that_mps_can_run_equals_adaptive_pooling(shape):
    x = torch.randn(2, 3, *shape)
    expected = torch.nn.functional.adaptive_avg_pool2d(x, [side // 2 for side in shape])
    torch.testing.assert_close(halving_pool("adaptive", Images(3, *shape))(x), expected)


def test_without_torchs_private_parts_the_standard_engine_trains(monkeypatch):
    monkeypatch.setitem(sys.modules, "nnfit.engines.stacked.engine", None)
    planned = plan()
    assert (planned.engine, "this version of torch" in planned.reason) == ("standard", True)
    assert not any(ensemble.recipe.optimizer.is_marquardt for ensemble in planned.ensembles)
