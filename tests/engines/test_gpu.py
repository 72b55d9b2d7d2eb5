"""Mixed precision, which the CPU can show, and the GPU against the CPU where there is one."""

import pytest
import torch
from torch.testing import assert_close

from nnfit import config
from nnfit.data import sources
from nnfit.datamodule import FoldDataModule
from nnfit.engines.ensemble import Ensemble
from nnfit.evaluation.splits import split
from nnfit.inference.model import Model
from nnfit.module import FitModule

SHORT = ["trainer.max_epochs=20", "validation=holdout", "data.batch_size=4"]
ENGINES = pytest.mark.parametrize("engine", ["engine=stacked", "engine=standard"])
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ACCELERATORS = ["accelerator=cpu", pytest.param("accelerator=gpu", marks=needs_gpu)]


def weights(trained):
    return Model.load(trained.folder).parts[0].weights


@ENGINES
@pytest.mark.parametrize("accelerator", ACCELERATORS)
@pytest.mark.parametrize("model", ["model=mlp", "model=embedded"])
def test_bf16_rounds_the_products_and_keeps_float32_weights(train, engine, accelerator, model):
    settings = [*SHORT, engine, accelerator, model, "trainer.gradient_clip_val=1"]
    settings += ["model.dropout=0.1", "model.norm=layer"]
    full, mixed = train(*settings), train(*settings, "trainer.precision=bf16")
    assert {tensor.dtype for tensor in weights(mixed).values()} == {torch.float32}
    assert not all(map(torch.equal, weights(mixed).values(), weights(full).values(), strict=True))
    assert mixed.metrics["train"]["mse"] == pytest.approx(full.metrics["train"]["mse"], rel=0.05)


@pytest.mark.parametrize("name", ["images", "text", "ratings"])
def test_a_step_stays_on_its_device(name):
    """The meta device holds no values, but refuses to mix with the CPU as a GPU does."""
    dataset, device = sources.load(config.Data(name=name)), torch.device("meta")
    recipe = sources.source_of(dataset.encoder).recipes(dataset, sources.Wishes())[0]
    ensemble = Ensemble(recipe, split(dataset, config.Validation("none")), seed=0)
    data, network = (
        FoldDataModule(ensemble.split.kept, 8, device=device),
        ensemble.network(0).to(device),
    )
    FitModule(network, ensemble.objective).batch_loss(
        *next(iter(data.train_dataloader()))
    ).backward()
    assert {parameter.grad.device for parameter in network.parameters()} == {device}


@needs_gpu
@ENGINES
def test_the_gpu_trains_the_same_network_as_the_cpu(train, engine):
    cpu, gpu = (train(*SHORT, engine, f"accelerator={name}") for name in ("cpu", "gpu"))
    assert_close(weights(gpu), weights(cpu), rtol=1e-3, atol=1e-4)


@needs_gpu
@pytest.mark.parametrize("setting", ["model=mlp", "model=embedded", "model.dropout=0.2"])
def test_the_stacked_step_is_captured(train, setting):
    log = train(*SHORT, setting, "accelerator=gpu").folder / "train.log"
    assert "is captured in a CUDA graph" in log.read_text()


@needs_gpu
@pytest.mark.parametrize("setting", ["optimizer=lm", "data=images", "data=text", "data=ratings"])
def test_every_kind_of_run_trains_on_the_gpu(train, setting):
    assert train(setting, "trainer.max_epochs=2", "accelerator=gpu").metrics["status"] == "ok"


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_match_one(train):
    one, two = (
        train(*SHORT, "accelerator=gpu", setting)
        for setting in ("engine=standard", "trainer.devices=2")
    )
    assert_close(weights(two), weights(one), rtol=1e-5, atol=1e-5)
