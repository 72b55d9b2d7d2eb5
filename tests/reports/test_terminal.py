import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace

from nnfit.reports.standings import rank
from nnfit.reports.terminal import run_summary, sweep_summary
from nnfit.reports.text import number, printable

FOLDER = Path("my outputs/run")


def row(summary, start):
    [line] = [line for line in summary.splitlines() if line.startswith(start)]
    return line.removeprefix(start).split()


def test_summary_sets_the_network_beside_the_baseline(records):
    summary = run_summary(records["line"], FOLDER)
    assert row(summary, "network") == ["1.2100", "1.1000", "9.4000", "3.0659"]
    assert row(summary, "straight line") == ["2.9276", "1.7110", "4.5191", "2.1258"]
    assert "The straight line generalises better." in summary
    assert "Two rows had no target." in summary
    assert "tensorboard --logdir 'my outputs/run'" in summary


def test_each_target_gets_the_measures_that_suit_it(records):
    summary = run_summary(records["several_targets"], FOLDER)
    assert "held-out RMSE" in summary
    assert "held-out accuracy" in summary
    assert "healthy" in summary


def test_a_diverged_run_gets_advice_and_no_scores(records):
    summary = run_summary(records["diverged"], FOLDER)
    assert "exploding_gradients in hidden_linear" in summary
    assert "MSE" not in summary
    assert "healthy" not in summary


def test_advice_can_be_pasted_into_a_shell(records):
    overrides = records["line"].metrics.findings[0].overrides
    overrides[:] = ["model.width=[8, 8]", "data.drop='CO(GT)'"]
    [advice] = [line for line in run_summary(records["line"], FOLDER).splitlines() if "Try" in line]
    assert shlex.split(advice.partition(":")[2]) == overrides


def test_control_characters_never_reach_the_terminal(record, hostile_text, make_sweep):
    standings = rank(make_sweep({hostile_text: [1.0]}))
    text = run_summary(record, Path(hostile_text)) + sweep_summary(standings, FOLDER)
    assert text.replace("\n", "").isprintable()


def test_other_scripts_are_left_as_they_are():
    assert printable("温度 °C\u202e\udcff") == "温度 °C\\u202e\\udcff"


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.0, "0"), (12345.6, "12346"), (2.46e-7, "2.4600e-07"), (None, "-"), (float("nan"), "-")],
)
def test_numbers_keep_five_digits(value, text):
    assert number(value) == text


def test_a_sweep_shows_its_leaders_and_counts_the_rest(make_sweep):
    losses = {str(n): [n + 0.0, n + 1.0] for n in range(1, 15)} | {"99": ["failed", "diverged"]}
    summary = sweep_summary(rank(make_sweep(losses)), FOLDER)
    assert "30 jobs, 1 diverged, 1 failed." in summary
    assert row(summary, " 1 ") == ["1", "1.5000", "0.707", "2"]
    assert "and 5 more settings" in summary
    assert "Job 28 failed: Out of memory." in summary


def test_a_run_that_was_not_watched_is_not_called_healthy(train):
    quick = "model=linear", "validation=none", "optimizer.lr=1", "trainer.max_epochs=200"
    trained = train(*quick, "trainer.record=false")
    assert not trained.metrics["findings"]
    [events] = trained.folder.glob("events.*")
    page = (trained.folder / "report.html").read_text()
    for text in (" ".join(trained.out.split()), page, events.read_text("latin-1")):
        assert "looks healthy" not in text
        assert "were not checked" in text


def test_a_network_without_activation_modules_is_not_called_healthy(records):
    record = records["several_targets"]
    design = replace(record.recipe.architecture, name="custom", source="mine.Net")
    curves = {tag: c for tag, c in record.history.curves.items() if "activations" not in tag}
    history, recipe = (
        replace(record.history, curves=curves),
        replace(record.recipe, architecture=design),
    )
    summary = run_summary(replace(record, history=history, recipe=recipe), FOLDER)
    assert "healthy" not in summary
    assert "units were not checked" in summary
