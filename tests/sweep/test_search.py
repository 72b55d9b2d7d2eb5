import json
import math
import sys
from statistics import fmean

import pandas as pd
import pytest

from nnfit.cli import run
from nnfit.engines.session import Session
from nnfit.sweep import search
from nnfit.sweep.launching import Sweep

QUICK = ["validation=holdout", "trainer.max_epochs=8", "trainer.record=false"]
SEARCH = ["-m", "hydra/sweeper=optuna", "hydra.launcher.workers=1", *QUICK]
RATE = "optimizer.lr=tag(log,interval(1e-4,1e-1))"


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr("nnfit.sweep.folder.LEADERS", 0)


@pytest.fixture
def searches(monkeypatch):
    seen, original = [], search.Search.run
    monkeypatch.setattr(search.Search, "run", lambda self: (seen.append(self), original(self)))
    return seen


def budget(trials, batch):
    return f"hydra.sweeper.n_trials={trials}", f"hydra.sweeper.batch_size={batch}"


def leaderboard(folder):
    return pd.read_csv(folder / "leaderboard.csv").set_index("job").sort_index()


def test_every_kind_of_range_is_searched_and_seeds_are_averaged(train, searches):
    ranges = "model.width=int(interval(3,4))", "activation=choice(tanh,relu)", "seed=range(2)"
    done = train(*SEARCH, RATE, "optimizer.weight_decay=range(0,1,0.25)", *ranges, *budget(6, 4))
    board = leaderboard(done.folder)
    assert list(board.seed) == [0, 1] * 6
    assert board["optimizer.lr"].between(1e-4, 1e-1).all()
    assert set(board["model.width"]) == {3, 4}
    assert set(board.activation) == {"tanh", "relu"}
    assert set(board["optimizer.weight_decay"]) <= {0, 0.25, 0.5, 0.75}
    means = [fmean(done.job(2 * n + seed)["val"]["loss"] for seed in (0, 1)) for n in range(6)]
    assert [trial.value for trial in searches[0].history] == means
    assert " again:\n  nnfit train " in done.out
    assert done.err == ""


def test_diverged_trials_count_as_the_worst_and_the_search_goes_on_improving(train, searches):
    wild = "optimizer=sgd", "optimizer.lr=tag(log,interval(1e-3,1e9))"
    board = leaderboard(train(*SEARCH, *wild, *budget(40, 10)).folder)
    diverged = board.status == "diverged"
    assert diverged[:10].any()
    assert [trial.value == math.inf for trial in searches[0].history] == list(diverged)
    assert board.val_mse[10:].min() < board.val_mse[:10].min()


def test_a_trial_that_is_refused_fails_alone_and_none_trains_twice(train):
    done = train(*SEARCH, "model.width=choice(0,4)", *budget(12, 6))
    board = leaderboard(done.folder)
    assert sorted(zip(board["model.width"], board.status, strict=True)) == [
        (0, "failed"),
        (4, "ok"),
    ]


def test_workers_that_stay_from_batch_to_batch_find_what_one_process_does(train):
    ranges = RATE, "model.width=choice(3,4)", *budget(9, 3)
    alone, spread = (train(*SEARCH, *ranges, f"hydra.launcher.workers={n}") for n in (1, 2))
    pd.testing.assert_frame_equal(leaderboard(spread.folder), leaderboard(alone.folder))


def test_a_search_in_which_nothing_finishes_fails(train):
    done = train(*SEARCH, "optimizer=sgd", "optimizer.lr=interval(1e8,1e9)", *budget(2, 2), code=1)
    assert "2 diverged" in done.out


def test_a_resumed_search_ends_as_an_uninterrupted_one(train, monkeypatch):
    arguments = *SEARCH, RATE, *budget(18, 6)
    whole, tick, stacks = train(*arguments), Session.tick, []

    def interrupt_the_second_stack(session, module, share):
        stacks.extend([session.checkpoint] if session.checkpoint not in stacks else [])
        session.interrupted = len(stacks) == 2 and share > 0.4
        tick(session, module, share)

    with monkeypatch.context() as patched:
        patched.setattr(Session, "tick", interrupt_the_second_stack)
        cut = train(*arguments, code=130)
    assert f"resume={cut.folder.name}" in cut.err
    assert [cut.job(n)["status"] for n in (5, 6)] == ["ok", "interrupted"]
    written = (cut.folder / "0" / "model.pt").stat().st_mtime_ns
    assert run(["train", f"resume={cut.folder}"]) == 0
    assert leaderboard(cut.folder).equals(leaderboard(whole.folder))
    assert (cut.folder / "0" / "model.pt").stat().st_mtime_ns == written


def test_resuming_keeps_the_trials_even_if_a_failed_one_then_finishes(train, monkeypatch, capfd):
    with monkeypatch.context() as patched:
        patched.setattr(search, "_loss", lambda _result: math.inf)
        folder = train(*SEARCH, RATE, *budget(12, 10), code=1).folder
    asked, launch = [], Sweep.launch
    monkeypatch.setattr(Sweep, "launch", lambda *a: (asked.extend(a[3]), launch(*a))[1])
    assert run(["train", f"resume={folder}"]) == 0
    rates = [float(settings["optimizer.lr"]) for settings in asked]
    assert rates == pytest.approx(list(leaderboard(folder)["optimizer.lr"]))

    (folder / "trials.json").write_text(json.dumps([{"optimizer.lr": 5.0}]))
    assert run(["train", f"resume={folder}"]) == 2
    assert "trials.json is damaged" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["seed=range(3)"], "nothing to search"),
        ([RATE, "seed=interval(0,9)"], "averaged"),
        (["optimizer.lr=interval(1,0)"], "the lower one first"),
        (["optimizer.lr=tag(log,interval(0,1))"], "above 0"),
        (["optimizer.lr=tag(ln,interval(1,2))"], "only tag is log"),
        (["optimizer.rl=interval(0,1)", *budget(2, 2)], "optimizer.rl is not a setting"),
        ([RATE, "hydra.sweeper.n_trials=5001"], "<= 5000"),
        ([RATE, "hydra.sweeper.batch_size=0"], "hydra.sweeper.batch_size=0"),
        ([RATE, "seed=range(501)"], "the limit is 50,000"),
    ],
)
def test_a_bad_search_is_refused_and_leaves_nothing(train, arguments, cause):
    refused = train(*SEARCH, *arguments, code=2)
    assert cause in refused.err
    assert not refused.folder.exists()


def test_the_missing_extra_is_named(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert ".[search]" in train(*SEARCH, RATE, code=2).err


def test_leaving_out_the_refit_changes_no_held_out_score(train):
    refitted, alone = (
        train(*SEARCH, RATE, *budget(1, 1), f"validation.refit={refit}") for refit in (True, False)
    )
    assert alone.job(0)["val"] == pytest.approx(refitted.job(0)["val"], rel=1e-5)
    assert "step of 1 networks" in (alone.folder / "0" / "train.log").read_text()
