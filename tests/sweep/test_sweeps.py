import shlex

import pandas as pd
import pytest
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import nnfit
from nnfit.config.composing import CONF, plain_errors
from nnfit.sweep.composer import Composer

SHORT = "trainer.max_epochs=300"


def weights(folder):
    return nnfit.load(folder).model.state_dict()


@pytest.mark.parametrize("options", [(), ("data.batch_size=4", "model.dropout=0.1")])
def test_a_swept_job_equals_the_same_config_run_alone(train, options):
    grid = "optimizer.lr=0.001,0.03", "optimizer.momentum=0.9,0.5", "model.init=default,xavier"
    swept = train("-m", SHORT, *options, *grid, "optimizer.weight_decay=0,0.1", "seed=0,1")
    for job in (0, 31):
        overrides = yaml.safe_load((swept.folder / f"{job}/.hydra/overrides.yaml").read_text())
        alone = train(*overrides)
        assert_close(weights(swept.folder / str(job)), weights(alone.folder), atol=0, rtol=0)
        assert swept.job(job) == alone.metrics


def test_a_diverged_or_refused_job_harms_no_other(train):
    clean = train("-m", SHORT, "optimizer=sgd", "optimizer.lr=0.001,0.002")
    mixed = train("-m", SHORT, "optimizer=sgd", "optimizer.lr=0.001,50,-1,0.002", code=1)
    assert [mixed.job(n)["status"] for n in range(4)] == ["ok", "diverged", "failed", "ok"]
    assert (mixed.job(0), mixed.job(3)) == (clean.job(0), clean.job(1))
    assert "Job 1 (optimizer.lr=50) diverged" in mixed.err
    assert "Job 2 failed: optimizer.lr=-1" in mixed.err
    assert len(pd.read_csv(mixed.folder / "leaderboard.csv")) == 4


def test_a_sweep_writes_whole_folders_a_leaderboard_and_mean_curves(train):
    swept = train("-m", SHORT, "model.norm=none,batch", "seed=range(2)", "validation=holdout")
    board = pd.read_csv(swept.folder / "leaderboard.csv")
    assert {"job", "status", "model.norm", "seed", "train_mse", "val_rmse"} <= set(board)
    assert board.val_rmse.is_monotonic_increasing
    assert [swept.job(n)["engine"] for n in range(4)] == ["stacked"] * 2 + ["standard"] * 2
    curves = {}
    for folder in [*(swept.folder / str(n) for n in range(4)), *swept.folder.glob("mean/0_*")]:
        curves[folder.name] = EventAccumulator(str(folder)).Reload().Scalars("loss/val")[-1].value
    mean = curves.pop("0_model.norm=none")
    assert mean == pytest.approx((curves["0"] + curves["1"]) / 2)
    for job in curves:
        assert OmegaConf.load(swept.folder / job / ".hydra/config.yaml").seed == int(job) % 2
        assert weights(swept.folder / job)
    assert (swept.folder / f"{board.job[0]}/report.html").exists()
    command = next(line for line in swept.out.splitlines() if "nnfit train" in line)
    again = train(*shlex.split(command)[2:]).metrics["val"]["mse"]
    winners = board[board["model.norm"] == board.groupby("model.norm").val_mse.mean().idxmin()]
    assert any(again == pytest.approx(mse, 1e-3) for mse in winners.val_mse)


@pytest.mark.parametrize(
    "stock",
    [
        ["hydra/sweeper=basic"],
        ["hydra/launcher=basic"],
        ["hydra/sweeper=basic", "hydra/launcher=basic"],
    ],
)
def test_hydras_own_sweeper_and_launcher_still_work(train, stock):
    grid = "-m", "trainer.max_epochs=20", "seed=0,1"
    ours, theirs = train(*grid), train(*grid, *stock)
    assert [theirs.job(n) for n in (0, 1)] == [ours.job(n) for n in (0, 1)]


def test_the_whole_sweep_grammar_works(train):
    grid = "activation=glob(*relu)", "model.width=[3],[2,2]", "optimizer.lr=sort(choice(0.2,0.1))"
    board = pd.read_csv(train("-m", "trainer.max_epochs=2", *grid).folder / "leaderboard.csv")
    assert len(board) == 8
    assert set(board.activation) == {"relu", "leaky_relu"}


def test_a_grid_past_the_limit_is_refused_before_any_work(train):
    refused = train("-m", "seed=range(1000000000)", "optimizer=sgd,adam", code=2)
    assert "2,000,000,000 jobs" in refused.err
    assert not refused.folder.exists()


@pytest.fixture(scope="module")
def hydra_parts():
    setup_globals()
    loader = ConfigLoaderImpl(create_config_search_path(str(CONF)))
    sweep = loader.load_configuration("config", ["hydra.sweep.dir=out"], RunMode.MULTIRUN)
    return loader, sweep, Composer(loader, sweep)


OVERRIDES = st.sampled_from(
    """optimizer=sgd optimizer=lbfgs model=linear data=table experiment=linear_sgd activation=relu
    seed=3 seed=null optimizer.lr=1e-3 optimizer.lr='0.5' optimizer.lr=${seed} model.width=7
    model.width=[2,3] model={depth:4} model.depth=2 ~model.depth +model.extra=1 ++seed=9 engine=x
    trainer.max_epochs=5 trainer.record=false data.input_scale=1 nothing=1 model.freeze=a
    data.path='a,b' data.path=??? trainer=1 ++trainer.max_epochs=6 seed.x=1""".split()  # noqa: SIM905
)


@settings(max_examples=60)
@given(overrides=st.lists(OVERRIDES, max_size=5))
def test_cheap_composition_equals_hydras_own(hydra_parts, overrides):
    loader, sweep, compose = hydra_parts
    try:
        with plain_errors():
            config = loader.load_sweep_config(sweep, overrides)
            expected = OmegaConf.to_container(
                OmegaConf.masked_copy(config, [key for key in config if key != "hydra"]),
                resolve=True,
            )
    except nnfit.UserError:
        with pytest.raises(nnfit.UserError):
            compose(overrides, 4)
    else:
        composed, folder = compose(overrides, 4)
        assert (composed.tree, composed.overrides, str(folder)) == (expected, overrides, "out/4")


def test_jobs_named_otherwise_need_the_stock_sweeper(train):
    named = "-m", "trainer.max_epochs=2", "seed=0,1", "hydra.sweep.subdir=s${seed}"
    assert "hydra/sweeper=basic" in train(*named, code=2).err
    assert train(*named, "hydra/sweeper=basic").job("s1")["status"] == "ok"
