import csv
import shlex

import pytest

from nnfit.record import Finding
from nnfit.reports.leaderboard import write_leaderboard
from nnfit.reports.standings import rank


def verdict(entries):
    return " ".join(rank(entries).verdict)


def leaderboard(entries, folder):
    write_leaderboard(rank(entries), folder)
    with (folder / "leaderboard.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_jobs_rank_by_held_out_loss_with_broken_ones_last(make_sweep):
    standings = rank(make_sweep({"a": ["diverged", 3.0], "b": [2.0, "failed"], "c": [5.0, 1.0]}))
    assert [entry.job for entry in standings.entries] == [5, 2, 1, 4, 0, 3]


def test_seeds_are_grouped_into_mean_and_spread(make_sweep):
    best, second = rank(make_sweep({"a": [0.5, 9.0, 9.0], "b": [1.0, 2.0, 3.0]})).groups
    assert (best.label, best.settings) == ("optimizer.lr=b", {"optimizer.lr": "b"})
    assert (best.mean, best.spread) == pytest.approx((2.0, 1.0))
    assert [entry.job for entry in second.entries] == [0, 1, 2]


def test_a_setting_cannot_win_on_the_seeds_that_did_not_diverge(make_sweep):
    standings = rank(make_sweep({"lucky": [0.1, "diverged"], "steady": [3.0, 3.1]}))
    assert standings.winner.label == "optimizer.lr=steady"


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ({"a": [1.0, 1.1, 0.9], "b": [3.0, 3.2, 3.1]}, "runner-up is clear of seed noise"),
        ({"a": [1.0, 3.0, 2.0], "b": [3.0, 1.2, 2.1]}, "runner-up is within seed noise"),
        ({"a": [1.0, 1.0], "b": [1.0, 1.0]}, "optimizer.lr changed nothing"),
        ({"a": [1.0], "b": [3.0]}, "may be seed noise"),
        ({"a": [9.0, 9.5]}, "does not beat the baseline"),
        ({"a": [1e200, 1e300], "b": [2e300, 1e200]}, "does not beat the baseline"),
        ({"a": [1.0, "diverged"]}, "Some of its seeds diverged"),
        ({str(n): [1.0 + n] for n in range(20)}, "some of its score to luck"),
        ({"a": ["failed"]}, "No job finished"),
        ({}, "No job finished"),
    ],
)
def test_the_verdict_says_how_far_to_trust_the_winner(make_sweep, losses, expected):
    assert expected in verdict(make_sweep(losses))


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        (["baseline", "baseline", "average"], "clearly beats the baseline"),
        (["baseline", "average", "average"], "no clear gain over the baseline"),
        (["none", "none", "baseline"], "There is no winner"),
    ],
)
def test_seeds_that_agree_make_no_gain_that_the_rows_do_not_show(make_sweep, gains, expected):
    entries = make_sweep({"a": [1.0, 1.01, 0.99]})
    for entry, gain in zip(entries, gains, strict=True):
        entry.metrics.gain = gain
    assert expected in verdict(entries)
    assert (rank(entries).winner is None) == (expected == "There is no winner")


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ([0.1, 5.0, 0.1, 0.8], "noise from row to row"),
        ([1.4, 1.5, 1.6, 1.5], "clear of seed noise"),
    ],
)
def test_a_lead_has_to_hold_over_rows_too(make_sweep, second, expected):
    by_value = {"a": [1.0] * 4, "b": second}
    entries = make_sweep({"a": [1.0, 1.0, 1.01], "b": [1.5, 1.5, 1.51]})
    standings = rank(entries, lambda entry: by_value[entry.settings["optimizer.lr"]])
    assert expected in " ".join(standings.verdict)


def test_the_validation_seed_is_a_repeat(make_sweep):
    standings = rank(make_sweep({"0": [2.0], "1": [1.0]}, key="validation.seed"))
    assert [group.mean for group in standings.groups] == [1.5]
    assert "validation.seed=0" in standings.command


def test_ranking_by_training_error_is_admitted(make_sweep):
    entries = make_sweep({"a": [1.0], "b": [1.0]}, val=None)
    entries[1].metrics.train = {"loss": 0.5, "mse": 0.5}
    assert rank(entries).winner.label == "optimizer.lr=b"
    assert "No job was validated" in verdict(entries)


def test_an_unvalidated_job_cannot_beat_a_validated_one(make_sweep):
    entries = make_sweep({"none": [1.0], "loo": [9.0]}, key="validation")
    entries[0].metrics.val = None
    assert rank(entries).winner.label == "validation=loo"
    assert "may not compare" in verdict(entries)


def test_the_command_survives_a_shell_and_ignores_the_luckiest_seed(make_sweep):
    command = rank(make_sweep({"'CO(GT) $x'": [2.0, 1.0]}, key="data.drop")).command
    assert shlex.split(command) == ["nnfit", "train", "data.drop='CO(GT) $x'", "seed=0"]


def test_leaderboard_has_a_row_per_job_best_first(make_sweep, tmp_path):
    findings = [Finding("overfitting", None, "", [])]
    best, worst = leaderboard(make_sweep({"0.1": ["failed", 4.0]}, findings=findings), tmp_path)
    assert list(best)[:4] == ["job", "status", "optimizer.lr", "seed"]
    assert (best["job"], best["train_mse"], best["val_rmse"]) == ("1", "1.21", "2.0")
    assert (best["baseline_val_mse"], best["findings"]) == ("4.51912", "overfitting")
    assert (worst["status"], worst["val_rmse"]) == ("failed", "")


def test_leaderboard_holds_no_formula_and_keeps_negative_numbers(make_sweep, tmp_path):
    formulas, numbers = ["=1+1", "-2+3", "@x", " =x", "\t1"], ["-200", "-1e-3"]
    rows = leaderboard(make_sweep({v: [1.0] for v in formulas + numbers}, key="+key"), tmp_path)
    assert [row["'+key"] for row in rows] == [f"'{text}" for text in formulas] + numbers
