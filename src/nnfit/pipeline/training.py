"""From a plan to trained ensembles, on the engine that the plan chose."""

from functools import partial
from pathlib import Path

from nnfit.engines.ddp.engine import fit_distributed
from nnfit.engines.logbook import Logbook
from nnfit.engines.session import Session
from nnfit.engines.standard import fit_standard
from nnfit.engines.workers import Report, Work, spread_over, usable_cores
from nnfit.pipeline.plan import Plan
from nnfit.pipeline.trainer import trainer_options
from nnfit.runs import interrupts
from nnfit.runs.files import load_tensors, save_tensors
from nnfit.runs.folder import CHECKPOINTS


def train(
    plan: Plan, books: list[Logbook], folder: Path, report: Report = lambda _share: None
) -> list[str]:
    """Fill a logbook for each ensemble, and return the engine's notes. Checkpoints go in `folder`.

    Several ensembles train side by side, each in a process that leaves its result in a file.
    """
    sessions = partial(_session, plan, folder)
    if len(books) == 1:
        interrupts.release()
        return _fit(plan, books[0], sessions(0, report))
    results = [folder / CHECKPOINTS / f"{index}-result.pt" for index in range(len(books))]

    def fit(index: int, report: Report) -> None:
        if not results[index].exists():
            notes = _fit(plan, books[index], sessions(index, report))
            results[index].parent.mkdir(exist_ok=True)
            save_tensors(results[index], {"book": books[index].state_dict(), "notes": notes})

    pieces = [
        Work(partial(fit, index), ensemble.steps * (2e-4 + ensemble.step_seconds))
        for index, ensemble in enumerate(plan.ensembles)
    ]
    pieces.sort(key=lambda piece: piece.size, reverse=True)
    spread_over(usable_cores() if plan.ensembles[0].hardware.is_one_cpu else 1, pieces, report)
    notes = []
    for index, book in enumerate(books):
        fit(index, lambda _share: None)  # if its process died, the cause shows here
        result = load_tensors(results[index])
        book.load_state_dict(result["book"])
        notes += result["notes"]
    return notes


def _session(plan: Plan, folder: Path, index: int, report: Report) -> Session:
    checkpoint, config = folder / CHECKPOINTS / f"{index}.pt", plan.config
    options = partial(trainer_options, config, folder)
    return Session(checkpoint, config.trainer.checkpoint_seconds, report, trainer_options=options)


def _fit(plan: Plan, book: Logbook, session: Session) -> list[str]:
    if plan.engine == "stacked":
        from nnfit.engines.stacked.engine import fit_stacked  # which needs private parts of torch

        fit_stacked([book], session)
    elif book.ensemble.hardware.ranks > 1:
        fit_distributed(book, session)
    else:
        fit_standard(book, session)
    return session.notes
