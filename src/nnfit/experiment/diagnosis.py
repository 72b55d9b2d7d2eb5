"""Gathers a run's evidence for the diagnosis."""

from nnfit.experiment.plan import Plan
from nnfit.record import Finding, Record
from nnfit.training.logbook import Logbook


def findings_for(plan: Plan, book: Logbook, record: Record) -> list[Finding]:
    return []
