"""A run's costly pictures, which most jobs of a sweep get only on demand."""

from pathlib import Path

from nnfit.record import Record
from nnfit.reports.pictures import fit_picture
from nnfit.reports.run_page import write_run_report
from nnfit.runs import folder as files
from nnfit.runs.events import EventLog


def illustrate(folder: Path, record: Record) -> None:
    if record.outcomes and not (folder / files.REPORT).exists():
        events = EventLog(folder)
        events.picture("fit", fit_picture(record), record.history.steps[-1])
        events.flush()
    write_run_report(record, folder)
