import re

from nnfit.reports.run_page import write_run_report
from nnfit.reports.standings import rank
from nnfit.reports.sweep_page import write_sweep_report
from nnfit.runs.folder import METRICS, write_json, write_record


def run_page(record, folder):
    write_run_report(record, folder)
    return (folder / "report.html").read_text("utf-8")


def sweep_page(entries, folder):
    write_sweep_report(rank(entries), folder)
    return (folder / "report.html").read_text("utf-8")


def titles(page):
    return re.findall("<figcaption><h3>(.*?)</h3>", page)


def test_a_runs_page_starts_with_the_verdict_and_ends_with_the_command(records, tmp_path):
    page = run_page(records["line"], tmp_path)
    parts = [
        "generalises better",
        "2.9276",
        "model=linear",
        "90% interval",
        "Two rows",
        "nnfit train",
    ]
    assert sorted(parts, key=page.index) == parts


def test_a_page_draws_what_its_run_has(records, tmp_path):
    fit = ["Fitted curve", "Predicted against actual", "Residuals"]
    training = ["Loss", "Saturated outputs", "Dead units", "Gradient norms"]
    assert titles(run_page(records["line"], tmp_path)) == fit + training
    assert titles(run_page(records["diverged"], tmp_path)) == training
    assert titles(run_page(records["unvalidated"], tmp_path)) == [*fit, "Loss"]
    assert titles(run_page(records["classes"], tmp_path)) == ["Confusion matrix", *training]
    assert "species: Confusion matrix" in titles(run_page(records["several_targets"], tmp_path))


def test_every_page_is_small_and_draws_only_finite_points(record, tmp_path):
    page = run_page(record, tmp_path)
    assert len(page) < 200_000
    assert not re.search("nan|inf", "".join(re.findall(r' d="([^"]*)"', page)))


def test_a_sweeps_page_has_seed_bands_for_the_jobs_still_there(records, make_sweep, tmp_path):
    entries = make_sweep({"0.1": [1.0, 2.0], "0.01": [3.0, "diverged"], "0.001": [5.0, 6.0]})
    for entry in entries[:3]:
        folder = tmp_path / str(entry.job)
        folder.mkdir()
        write_record(folder, records["line"])
        write_json(folder / METRICS, entry.metrics)
    page = sweep_page(entries, tmp_path)
    assert titles(page) == ["optimizer.lr", "Held-out loss", "Training loss"]
    assert page.count('<path class="band"') == 4


def test_a_sweep_with_no_survivor_still_has_a_page(make_sweep, tmp_path):
    page = sweep_page(make_sweep({"1": ["failed"], "2": ["diverged"]}), tmp_path)
    assert "No job finished" in page
    assert "Out of memory." in page


def test_ten_thousand_jobs_make_a_page_that_can_be_mailed(make_sweep, tmp_path):
    page = sweep_page(make_sweep({str(n): [1.0 + n, 2.0 + n] for n in range(5000)}), tmp_path)
    assert "The best 1000 of 10000" in page
    assert len(page) < 1_000_000
