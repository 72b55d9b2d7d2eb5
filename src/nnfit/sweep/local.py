"""Running a sweep's tasks on this machine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module

from nnfit.diagnostics.gathering import smoother_scores
from nnfit.engines.session import threads
from nnfit.engines.workers import Pool, Report, Work, spread_over, usable_cores
from nnfit.errors import UserError
from nnfit.pipeline.plan import Plan, Planner
from nnfit.pipeline.tensorboard import network_graph
from nnfit.sweep.remote import Ticket
from nnfit.sweep.tasks import Task

# The search's, which its workers inherit with the data that it has read.
_planners: list[Planner] = []


class Cores:
    remote = False

    def __init__(self, workers: int | None = None) -> None:
        if workers is not None and (type(workers) is not int or workers < 1):
            raise UserError(f"hydra.launcher.workers={workers} is not allowed. Give 1 or more.")
        self.workers = usable_cores(workers)
        self._pool: Pool | None = None

    @contextmanager
    def staying(self, planner: Planner) -> Iterator[None]:
        _planners.append(planner)
        try:
            with closing(Pool(self.workers)) as self._pool:
                yield
        finally:
            self._pool = None
            _planners.pop()

    def execute(self, tasks: Sequence[Task], report: Report) -> None:
        # CUDA does not survive a fork, and a run on several devices starts its own processes.
        forks = all(task.runs[0].plan.ensembles[0].hardware.is_one_cpu for task in tasks)
        if forks and tasks:
            _warm_up(tasks[0].runs[0].plan)
        pieces = [
            Work(task.execute, len(task.runs), partial(_died, task), partial(_portable, task))
            for task in tasks
        ]
        if forks and self._pool:
            self._pool.run(pieces, report)
        else:
            spread_over(self.workers if forks else 1, pieces, report)


def _portable(task: Task) -> Callable[[Report], None]:
    return partial(_redeem, Ticket.of(task))


def _redeem(ticket: Ticket, report: Report) -> None:
    ticket.execute(_planners[-1], report)


def _warm_up(plan: Plan) -> None:
    """Do once, here, what would take every worker 0.1 s the first time."""
    import_module("torch.utils.tensorboard")
    if plan.engine == "stacked":  # small, and none of the user's code
        with threads(1):
            network_graph(plan.ensembles[0])
            smoother_scores(plan.problem)
        from nnfit.engines.stacked import native  # which needs private parts of torch

        native.warm_up()


def _died(task: Task, code: int) -> None:
    task.fail(f"Its process ended with code {code}; it may have run out of memory.")
