import lightning as L
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn import functional as F
from torch.overrides import _get_current_function_mode_stack
from torch.testing import assert_close

import nnfit

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def batches(count=4, rows=32, scale=1.0, noise=0.0, seed=0):
    random = torch.Generator().manual_seed(seed)
    x = torch.randn(count, rows, 3, generator=random)
    y = (
        x[..., :1] * x[..., 1:2]
        + x[..., 2:]
        + noise * torch.randn(count, rows, 1, generator=random)
    )
    return list(zip(x * scale, y, strict=True))


class Net(L.LightningModule):
    def __init__(self, activation=F.relu, lr=0.01, optimizer=torch.optim.Adam, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.last = nn.Linear(3, 32), nn.Linear(32, 32), nn.Linear(32, 1)
        self.activation, self.dropout = activation, nn.Dropout(dropout)
        self.make_optimizer, self.lr = optimizer, lr

    def forward(self, x):
        return self.last(self.dropout(self.activation(self.second(self.activation(self.first(x))))))

    def training_step(self, batch, _):
        return F.mse_loss(self(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.log("val_loss", F.mse_loss(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        return self.make_optimizer(self.parameters(), lr=self.lr)


class Manual(Net):
    def __init__(self, **options):
        super().__init__(**options)
        self.automatic_optimization = False

    def training_step(self, batch, index):
        self.optimizers().zero_grad()
        self.manual_backward(super().training_step(batch, index))
        self.optimizers().step()


class Loader:
    """Batches with no length."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def new_trainer(*callbacks, **options):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    options = {"accelerator": "cpu", "max_epochs": 15, **quiet, **options}
    return L.Trainer(callbacks=list(callbacks), **options)


def fit(module, train=None, val=None, **options):
    diagnosis = nnfit.Diagnosis()
    new_trainer(diagnosis, **options).fit(module, Loader(train or batches()), val and Loader(val))
    return diagnosis


def kinds(diagnosis):
    return [finding.kind for finding in diagnosis.findings]


def test_a_healthy_run_says_so_and_writes_the_tags(tmp_path, capsys):
    logger = TensorBoardLogger(tmp_path)
    diagnosis = fit(Net(nn.Tanh()), val=batches(seed=1), logger=logger)
    assert diagnosis.findings == []
    assert "healthy" in capsys.readouterr().out
    tags = EventAccumulator(logger.log_dir).Reload().Tags()
    assert {
        "loss/train",
        "loss/val",
        "activations/activation/saturated",
        "gradients/first/norm",
        "updates/last/ratio",
    } <= set(tags["scalars"])
    assert {"activations/activation", "weights/first.weight"} <= set(tags["histograms"])


@pytest.mark.parametrize(
    ("options", "scale", "kind"),
    [
        ({"lr": 1}, 1, "dead_units"),
        ({"activation": torch.tanh, "lr": 3}, 1, "saturation"),
        ({"optimizer": torch.optim.SGD, "lr": 5}, 1, "exploding_gradients"),
        ({"lr": 1e-7}, 1, "stalled"),
        ({"activation": nn.Tanh()}, 500, "unscaled_inputs"),
        ({"activation": nn.Identity()}, 1, "linear_collapse"),
    ],
)
def test_a_planted_fault_is_named_and_printed(options, scale, kind, capsys):
    assert kinds(fit(Net(**options), batches(1, 128, scale), max_epochs=80))[0] == kind
    assert kind in capsys.readouterr().out


def test_overfitting_is_read_from_the_loss_that_the_user_logs():
    train, val = batches(1, 40, noise=2), batches(1, 200, noise=2, seed=1)
    assert kinds(fit(Net(), train, val, max_epochs=120)) == ["overfitting"]


@pytest.mark.parametrize("kind", [Net, Manual])
def test_it_changes_no_weight_and_leaves_no_hook(kind):
    plain = kind(dropout=0.2)
    new_trainer().fit(plain, Loader(batches()))
    watched = kind(dropout=0.2)
    history = fit(watched).history
    assert_close(watched.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in watched.modules())
    assert not _get_current_function_mode_stack()
    assert history.curves["loss/train"][-1] < history.initial_loss / 2
    assert list(history.layers("gradients", "norm")) == ["first", "second", "last"]


def test_no_hook_outlives_an_exception():
    def broken(_):
        raise ZeroDivisionError

    module = Net(broken)
    with pytest.raises(ZeroDivisionError):
        fit(module)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in module.modules())
    assert not _get_current_function_mode_stack()


def test_every_way_to_write_a_relu_gives_the_same_statistics():
    ways = [F.relu, torch.relu_, nn.ReLU(), nn.ReLU(inplace=True)]
    runs = [fit(Net(way), max_epochs=2) for way in ways]
    means = [list(run.history.layers("activations", "mean").values()) for run in runs]
    assert len(means[0]) == 2
    assert all(each == means[0] for each in means)
    assert not any("linear_collapse" in kinds(run) for run in runs)


def test_accumulated_batches_read_like_one_large_batch():
    pieces = batches()
    whole = [tuple(map(torch.cat, zip(*pieces, strict=True)))]
    accumulated = fit(Net(), pieces, accumulate_grad_batches=4).history
    at_once = fit(Net(), whole).history
    assert accumulated.steps == at_once.steps
    assert accumulated.initial_loss == pytest.approx(at_once.initial_loss)
    for tag in ("loss/train", "gradients/first/norm"):
        assert accumulated.curves[tag] == pytest.approx(at_once.curves[tag], rel=1e-3, nan_ok=True)


def test_a_long_run_of_unknown_length_takes_few_readings():
    steps = fit(Net(), batches(1, 8) * 800, max_epochs=1).history.steps
    assert (steps[0], steps[-1]) == (1, 800)
    assert len(steps) < 40


def test_a_resumed_run_keeps_its_history(tmp_path):
    before = nnfit.Diagnosis()
    trainer = new_trainer(before, max_epochs=3)
    trainer.fit(Net(), Loader(batches()))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    after = nnfit.Diagnosis()
    new_trainer(after).fit(Net(), Loader(batches()), ckpt_path=tmp_path / "last.ckpt")
    assert after.history.initial_loss == before.history.initial_loss
    assert set(before.history.steps) < set(after.history.steps)
    assert after.findings == []
