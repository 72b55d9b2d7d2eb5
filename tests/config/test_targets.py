"""`_target_`, callbacks and loggers, on the command line and in the user's own files."""

import sys
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn

from nnfit import choices
from nnfit.cli import run
from nnfit.cli.arguments import options
from nnfit.config.composing import CONF, compose
from nnfit.config.quoting import protected
from nnfit.errors import UserError
from nnfit.instantiate import built_in
from nnfit.optim.optimizers import torch_optimizer
from nnfit.pipeline.plan import Planner
from nnfit.runs.trust import is_harmless

QUICK = "trainer.max_epochs=3", "validation=none"
MINE = """
import lightning as L, torch
from pathlib import Path
from torch import nn

class Net(nn.Sequential):
    def __init__(self, in_features, out_features, hidden_dim, act=None):
        layers = nn.Linear(in_features, hidden_dim), act or nn.Tanh()
        super().__init__(*layers, nn.Linear(hidden_dim, out_features))

class Cube(nn.Module):
    def forward(self, x):
        return x + x**3 / 100

class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x.relu() * self.calls

class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x

class Broken(nn.Module):
    def forward(self, x):
        return x.nothing()

def rmse(outputs, targets):
    return (outputs - targets).square().mean().sqrt()

class Hook(L.Callback):
    def on_train_epoch_end(self, trainer, module):
        with Path("epochs.txt").open("a") as file:
            file.write(f"{trainer.current_epoch} {trainer.optimizers[0].param_groups[0]['lr']} ")
"""


@pytest.fixture(autouse=True)
def _module(write):
    write("mine.py", MINE)


def plan(*overrides):
    return Planner().plan(compose(protected(overrides))[0].config)


@pytest.mark.parametrize("group", choices.BUILT_IN)
def test_each_option_file_shows_the_class_that_its_name_stands_for(group):
    files = [yaml.safe_load(path.read_text()) for path in (CONF / group).glob("*.yaml")]
    shown = {(file["name"], file["_target_"]) for file in files if "_target_" in file}
    assert shown <= set(choices.BUILT_IN[group])
    assert dict(shown).keys() == dict(choices.BUILT_IN[group]).keys()
    assert all(callable(built_in(path)) for _, path in choices.BUILT_IN[group])


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("+activation._target_=torch.nn.Mish", None),
        ("activation=leaky_relu +activation.negative_slope=0.3", None),
        ("activation=relu activation._target_=mine.Cube", None),
        ("+loss._target_=torch.nn.functional.smooth_l1_loss +loss.beta=0.5", None),
        ("+model._target_=nnfit.networks.Residual", None),
        ("+model._target_=mine.Net +model.hidden_dim=3 model=mlp model._target_=null", None),
        ("+activation._target_=torch.nn.PReLU", "keeps state"),
        ("+activation._target_=torch.nn.RReLU", "draws at random"),
        ("+activation._target_=mine.Counting", "keeps state"),
        ("+activation._target_=mine.Branching", "branches on values"),
        ("+loss._target_=mine.rmse", "no plain mean"),
        ("+loss._target_=torch.nn.MSELoss +loss.reduction=sum", "no plain mean"),
        ("+optimizer._target_=torch.optim.NAdam", "torch.optim.NAdam"),
        ("+schedule._target_=torch.optim.lr_scheduler.OneCycleLR", "OneCycleLR"),
        ("logger=csv", "logger.csv"),
        ("callbacks=[lr_monitor,model_checkpoint] logger=tensorboard", "callbacks.lr_monitor"),
    ],
)
def test_what_can_stack_does_and_the_rest_says_why_not(overrides, reason):
    planned = plan(*overrides.split())
    assert planned.engine == ("standard" if reason else "stacked")
    assert (reason or "side by side") in planned.reason


def test_arguments_reach_the_class_and_the_rest_keep_its_own_defaults():
    own = "+optimizer._target_=torch.optim.NAdam", "+optimizer.betas=[0.8,0.9]"
    nested = "+model._target_=mine.Net", "+model.hidden_dim=32", "+model.act._target_=torch.nn.ELU"
    (job,) = plan(*own, *nested, "+model.act.alpha=0.5").ensembles
    network = job.network(0)
    assert (network[0].out_features, network[1].alpha) == (32, 0.5)
    optimizer = torch_optimizer(network.parameters(), job.recipe.optimizer)
    assert type(optimizer) is torch.optim.NAdam
    assert (optimizer.defaults["lr"], list(optimizer.defaults["betas"])) == (0.002, [0.8, 0.9])


def test_a_loss_that_is_no_mean_keeps_its_value_for_the_batch():
    objective = plan("+loss._target_=mine.rmse").ensembles[0].objective
    assert objective(torch.tensor([[1.0], [7.0]]), torch.zeros(2, 1)).mean() == 5


def test_torchs_loss_for_classes_equals_the_built_in_one():
    own, usual = (
        plan("data=text", *more).ensembles[0].objective
        for more in (["+loss._target_=torch.nn.CrossEntropyLoss"], [])
    )
    assert own.is_plain
    torch.testing.assert_close(own(*own.example()), usual(*own.example()))


def test_a_callback_and_a_scheduler_see_every_epoch(train):
    steps = "+schedule._target_=torch.optim.lr_scheduler.StepLR", "+schedule.step_size=2"
    trained = train(*QUICK, *steps, "logger=csv", "+callbacks.mine._target_=mine.Hook")
    seen = list(map(float, Path("epochs.txt").read_text().split()))
    assert seen[::2] == [0, 1, 2]
    assert (seen[1], seen[-1]) == pytest.approx((0.01, 0.001))
    assert (trained.folder / "csv/version_0/metrics.csv").exists()
    assert "standard, because callbacks.mine" in (trained.folder / "train.log").read_text()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+activation._target_=mine.Absent", "mine.Absent could not be imported"),
        ("+activation._target_=mine.Broken", "failed on a batch (mine.py, line 28)"),
        ("+activation._target_=torch.nn.GLU", "must keep the shape"),
        ("+activation._target_=Mish", "as module.Class"),
        ("+activation._target_=torch.nn.Mish +activation.slope=2", "'slope'"),
        ("activation.name=mine.Cube", "activation.name=mine.Cube is not allowed"),
        ("+model.hidden_dim=3", "model.hidden_dim is not a setting"),
        ("model=custom", "needs model._target_"),
        ("+optimizer._target_=torch.optim.NAdam +optimizer.eps=-1", "Invalid epsilon"),
        ("+schedule._target_=torch.optim.lr_scheduler.StepLR", "'step_size'"),
        ("+schedule._target_=torch.optim.lr_scheduler.ConstantLR optimizer=lm", "optimizer=lm"),
        ("+loss._target_=torch.nn.NLLLoss", "torch.nn.NLLLoss failed on outputs"),
        ("+data._target_=mine.Cube", "neither a LightningDataModule"),
        ("+callbacks.mine._target_=mine.Cube", "not a subclass of Lightning's Callback"),
        ("+callbacks.mine.patience=3", "callbacks.mine has no class"),
        ("+trainer.strategy=ddp", "trainer.devices"),
        ("+trainer.max_steps=many", "Trainer"),
        ("trainer.max_steps=3", "write +trainer.max_steps"),
        ("logger=csv engine=stacked", "engine=stacked cannot"),
    ],
)
def test_a_mistake_is_named_before_any_work(overrides, message):
    with pytest.raises(UserError) as refusal:
        plan(*overrides.split())
    assert message in str(refusal.value)


@pytest.mark.parametrize("data", ["thermometer", "text"])
def test_the_users_option_files_are_obeyed_on_any_data(write, tmp_path, data):
    write("configs/optimizer/slow.yaml", "name: adam\nlr: 0.0001")
    write("configs/model/wide.yaml", "name: auto\nwidth: 77")
    found = f"hydra.searchpath=[file://{tmp_path}/configs]"
    (job,) = plan(found, f"data={data}", "optimizer=slow", "model=wide").ensembles
    assert (job.recipe.optimizer.lr, job.recipe.architecture.width) == (0.0001, 77)


def test_a_name_that_is_set_after_the_options_file_wins_over_its_class():
    assert plan("model=mlp", "model.name=linear").ensembles[0].recipe.architecture.name == "linear"
    network = plan("activation=tanh", "activation._target_=torch.nn.ReLU").ensembles[0].network(0)
    assert isinstance(network.hidden_activation, nn.ReLU)


def test_only_the_users_own_classes_need_naming_to_open_or_resume(train, capfd):
    known = train(*QUICK, "+activation._target_=torch.nn.Mish", "optimizer.lr=0.0001").folder
    assert " optimizer.lr=0.0001 " in (known / "train.log").read_text().partition("Recipe:")[2]
    assert run(["inspect", f"run={known}"]) == run(["train", f"resume={known}"]) == 0
    own = "+model._target_=mine.Net", "+model.act._target_=mine.Cube"
    folder = train(*QUICK, *own, "+model.hidden_dim=2").folder
    del sys.modules["mine"]
    for command in (["inspect", f"run={folder}"], ["train", f"resume={folder}"]):
        assert run([*command, own[0]]) == 2
        assert "=mine.Cube" in capfd.readouterr().err
        assert "mine" not in sys.modules
    assert run(["inspect", f"run={folder}", *own]) == run(["train", f"resume={folder}", *own]) == 0


def test_fine_tuning_imports_an_activation_only_if_it_is_named(train):
    own = "+activation._target_=mine.Cube"
    start = f"model.start_from={train(*QUICK, own).folder}"
    with pytest.raises(UserError, match=r"add activation\._target_=mine\.Cube"):
        plan(start)
    assert plan(start, own).ensembles[0].recipe.architecture.activation == "mine.Cube"


@pytest.mark.parametrize(
    ("override", "harmless"),
    [
        ("logger=csv", True),
        ("callbacks=[lr_monitor,model_checkpoint]", True),
        ("++optimizer._target_=torch.optim.NAdam", True),
        ("++model._target_=nnfit.networks.MLP", True),
        ("+trainer.max_time=00:00:10:00", True),
        ("+model.hidden_dim=32", True),
        ("++activation._target_=mine.Cube", False),
        ("++activation._target_=torch.nn.Mish,mine.Cube", False),
        ("++loss._target_=torch.nn.modules.module.torch.load", False),
        ("+model.act={_target_:mine.Cube}", False),
        ("++callbacks.mine._target_=mine.Hook", False),
        ("+logger.csv.save_dir=/elsewhere", False),
        ("+logger.csv.name=..", False),
        ("+model.act=${oc.env:CODE}", False),
    ],
)
def test_what_a_resumed_run_takes_unasked(override, harmless):
    assert is_harmless(override) == harmless


def test_a_key_given_twice_is_refused():
    with pytest.raises(UserError, match="run= is given twice, as a and b"):
        options(["run=a", "run=b"], ["run"], [])


def test_a_class_of_torchs_does_not_put_the_current_folder_on_the_path():
    plan("+activation._target_=torch.nn.Mish", "logger=csv")
    assert str(Path.cwd()) not in sys.path
