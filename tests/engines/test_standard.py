"""The standard engine under the user's flags and callbacks, in rounds, and over several cores."""

import os
import signal
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from msgspec import structs
from torch.testing import assert_close

import nnfit
from nnfit.config.composing import compose
from nnfit.engines import standard
from nnfit.engines.logbook import Logbook
from nnfit.engines.session import Session
from nnfit.pipeline.plan import Planner
from nnfit.pipeline.results import conclude
from nnfit.runs.folder import read_record

FOLDS = "engine=standard validation=kfold validation.folds=2 data.batch_size=3 trainer.max_epochs=6"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")


def plan_for(overrides=""):
    return Planner().plan(compose(f"{FOLDS} {overrides}".split())[0].config)


class Counting(L.Callback):
    def __init__(self):
        self.batches, self.updates, self.rows, self.epochs = Counter(), {}, [], 0

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        assert type(module) is nnfit.FitModule
        fold = tuple(trainer.datamodule.fold.val.tolist())
        self.batches[fold] += 1
        self.updates[fold] = trainer.global_step
        self.rows.append(batch[0].flatten().tolist())
        self.is_deterministic = torch.are_deterministic_algorithms_enabled()


def fitted(ensemble, session=None, **options):
    session = replace(session or Session(), trainer_options=options.copy)
    standard.fit_standard(book := Logbook(ensemble), session)
    return book


def assert_same(book, other):
    assert_close(book.kept_weights(), other.kept_weights(), rtol=0, atol=0)
    assert_close(book.held_out_predictions(), other.held_out_predictions(), rtol=0, atol=0)
    assert repr(book.history()) == repr(other.history())


@pytest.mark.parametrize(
    ("flags", "batches", "updates", "last_step"),
    [
        ({}, 24, 24, 24),
        ({"fast_dev_run": True}, 1, 1, 4),
        ({"limit_train_batches": 3}, 18, 18, 24),
        ({"overfit_batches": 1}, 6, 6, 24),
        ({"accumulate_grad_batches": 3}, 24, 12, 24),
        ({"max_steps": 7}, 7, 7, 7),
        ({"max_time": {"microseconds": 1}}, 1, 1, 1),
    ],
)
def test_a_flag_takes_effect_on_every_network_and_the_scores_are_of_what_was_trained(
    flags, batches, updates, last_step
):
    plan, seen = plan_for(), Counting()
    book = fitted(plan.ensembles[0], callbacks=[seen], **flags)
    assert [*seen.batches.values()] == [batches] * 3
    assert [*seen.updates.values()] == [updates] * 3
    assert (seen.rows[-1] == seen.rows[-2]) == ("overfit_batches" in flags)
    record = conclude(plan, [book], "").record
    assert record.history.steps[-1] == last_step
    for rows in ("train", "val"):
        score = getattr(record.metrics, rows)["mse"]
        assert record.history.curves[f"loss/{rows}"][-1] == pytest.approx(score, rel=1e-5)


def test_the_profiler_reports_once_and_determinism_ends_with_the_fit():
    session, seen = Session(), Counting()
    fitted(
        plan_for().ensembles[0], session, profiler="simple", deterministic=True, callbacks=[seen]
    )
    assert sum("Profiler Report" in note for note in session.notes) == 1
    assert seen.is_deterministic and not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"limit_train_batches": 0.01}, "limit_train_batches"),
        ({"max_steps": 0}, "no batch"),
        ({"callbacks": [EarlyStopping("val/loss")]}, "val_loss"),
    ],
)
def test_what_lightning_refuses_is_the_users_error(options, cause):
    with pytest.raises(nnfit.UserError, match=cause):
        fitted(plan_for().ensembles[0], **options)


def test_the_logger_and_checkpoints_follow_the_kept_network_and_callbacks_stop_all(tmp_path):
    def options():
        stop = EarlyStopping("val_loss", min_delta=1e6, patience=2)
        return {"callbacks": [stop, ModelCheckpoint(tmp_path), seen], "logger": CSVLogger(tmp_path)}

    seen, book = Counting(), Logbook(plan_for().ensembles[0])
    standard.fit_standard(book, Session(trainer_options=options))
    assert [*seen.batches.values()] == [12] * 3
    [table], [checkpoint] = tmp_path.rglob("metrics.csv"), tmp_path.glob("*.ckpt")
    assert {"epoch", "train_loss", "val_loss"} <= set(table.read_text().split()[0].split(","))
    stored = torch.load(checkpoint, weights_only=True)["state_dict"]
    assert_close([*stored.values()], [*book.kept_weights()[0].values()])


def test_weights_that_a_callback_sets_as_the_fit_ends_are_the_ones_kept():
    class Zeroing(L.Callback):
        def on_train_end(self, trainer, module):
            torch.nn.init.zeros_(module.network.output_linear.weight)

    book = fitted(plan_for().ensembles[0], callbacks=[Zeroing()])
    assert not book.kept_weights()[0]["output_linear.weight"].any()


def test_patience_stops_every_fold():
    ensemble, seen = (
        plan_for("trainer.max_epochs=500 trainer.patience=3 optimizer.lr=0.5").ensembles[0],
        Counting(),
    )
    book = fitted(ensemble, callbacks=[seen])
    assert book.stopped_at < ensemble.steps / 4
    assert all(
        book.stopped_at <= n <= 1.25 * book.stopped_at + ensemble.stride
        for n in seen.batches.values()
    )


def interrupted(ensemble, checkpoint, ticks, **options):
    """Fits with an interruption after every so many steps, and resumes each time."""
    for _ in range(100):
        left = iter(range(ticks))
        session = Session(checkpoint, trainer_options=options.copy)
        session.report = lambda _, s=session, left=left: next(left, None) is None and s.interrupt()
        try:
            standard.fit_standard(book := Logbook(ensemble), session)
        except KeyboardInterrupt:
            continue
        return book
    raise AssertionError("It makes no headway.")


@pytest.mark.parametrize(
    ("schedule", "flags"),
    [
        ("cosine", {}),
        ("one_cycle", {"accumulate_grad_batches": 2, "limit_train_batches": 3}),
        ('torch.optim.lr_scheduler.StepLR {"step_size": 2}', {"max_steps": 17}),
    ],
)
def test_a_fit_resumes_exactly_from_inside_an_epoch_or_its_end(tmp_path, schedule, flags):
    ensemble = plan_for("model.dropout=0.2").ensembles[0]
    ensemble = replace(
        ensemble, recipe=structs.replace(ensemble.recipe, schedule=schedule, averaging=0.3)
    )
    assert_same(interrupted(ensemble, tmp_path / "0.pt", 7, **flags), fitted(ensemble, **flags))


def test_a_run_resumes_after_one_of_its_folds_diverged(tmp_path):
    ensemble = plan_for("model=linear optimizer=sgd optimizer.lr=10").ensembles[0]
    whole = fitted(ensemble)
    assert 4 < whole.diverged_at < ensemble.steps
    session = Session(tmp_path / "0.pt", checkpoint_seconds=0)

    def kill_in_the_last_network(share):
        if share > 1 / 3:
            raise SystemExit

    with pytest.raises(SystemExit):
        fitted(ensemble, replace(session, report=kill_in_the_last_network))
    assert repr(fitted(ensemble, session).history()) == repr(whole.history())


class Signing(L.Callback):
    def on_train_start(self, *_):
        Path(f"{os.getpid()}.pid").touch()


@on_linux
@pytest.mark.parametrize(
    ("overrides", "options"),
    [
        ("model.dropout=0.2", {}),
        ("trainer.max_epochs=40 trainer.patience=3 optimizer.lr=0.5", {"callbacks": [Signing()]}),
        ("model=linear optimizer=sgd optimizer.lr=10", {}),
    ],
)
def test_folds_spread_over_cores_give_the_same_result(tmp_path, monkeypatch, overrides, options):
    ensemble = plan_for(overrides).ensembles[0]
    alone = fitted(ensemble, **{key: [] for key in options})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(standard, "usable_cores", lambda: 2)
    monkeypatch.setattr(standard, "FORKS_FROM", 0)
    spread = fitted(ensemble, Session(tmp_path / "0.pt"), **options)
    assert (tmp_path / "0-1.pt").exists()
    assert not options or len(list(tmp_path.glob("*.pid"))) >= 3
    assert repr(spread.history()) == repr(alone.history())
    if not alone.diverged_at:
        assert_same(spread, alone)


@on_linux
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_a_worker_loses_nothing(tmp_path, monkeypatch, number):
    parent = os.getpid()

    class Signalling(L.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 18 and os.getpid() != parent:
                signal.raise_signal(number)

    ensemble, session = plan_for("model.dropout=0.2").ensembles[0], Session(tmp_path / "0.pt", 0)
    monkeypatch.setattr(standard, "usable_cores", lambda: 2)
    monkeypatch.setattr(standard, "FORKS_FROM", 0)
    if number == signal.SIGTERM:
        with pytest.raises(KeyboardInterrupt):
            fitted(ensemble, session, callbacks=[Signalling()])
        monkeypatch.setattr(standard, "usable_cores", lambda: 1)
    resumed = fitted(ensemble, session, callbacks=[seen := Counting(), Signalling()])
    assert min(seen.batches.values()) < 8
    assert_same(resumed, fitted(ensemble))


@pytest.mark.parametrize("flag", ["fast_dev_run=true", "max_time=00:00:00:01"])
def test_a_run_that_a_flag_cuts_short_ends_with_an_honest_folder(train, flag):
    trained = train(f"+trainer.{flag}", "trainer.max_epochs=100000", "validation=holdout")
    record = read_record(trained.folder)
    assert (record.metrics.status, record.metrics.engine) == ("ok", "standard")
    assert record.history.steps[-1] < 100_000
    assert record.history.curves["loss/train"][-1] == pytest.approx(
        record.metrics.train["mse"], 1e-4
    )
    assert "ended training" in trained.out
