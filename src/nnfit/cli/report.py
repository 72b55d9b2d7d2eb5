"""nnfit report run=DIR

Prints a run's or a sweep's summary again and writes its report.html, and for a sweep also its
leaderboard.csv. Nothing is trained.
"""

from pathlib import Path

from nnfit.cli.arguments import options
from nnfit.runs import folder as files


def report(arguments: list[str]) -> None:
    from nnfit.reports.illustration import illustrate
    from nnfit.reports.terminal import run_summary, sweep_summary
    from nnfit.sweep.folder import sum_up

    folder = Path(options(arguments, ("run",), ())["run"]).expanduser()
    if (folder / files.SWEEP).exists():
        print(sweep_summary(sum_up(folder), folder))
    else:
        record = files.read_record(folder)
        illustrate(folder, record)
        print(run_summary(record, folder))
