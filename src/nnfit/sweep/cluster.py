"""Running a sweep's tasks on workers that can be lost at any moment."""

import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from submitit import Job
from tqdm import tqdm

from nnfit.engines.workers import Report
from nnfit.errors import UserError
from nnfit.pipeline.plan import Planner
from nnfit.runs.folder import METRICS
from nnfit.sweep.queues import Processes, Queue, Request, Slurm
from nnfit.sweep.remote import Ticket, work
from nnfit.sweep.tasks import Task

WORKERS = "workers"  # the sweep's folder for their logs


@dataclass
class Share:
    """One worker's tasks. A worker for each task would wait in the queue, and import, each time."""

    tasks: list[Task]
    setbacks: int = 0  # losses since a task last finished


class Cluster:
    def __init__(self, request: Request, folder: Path) -> None:
        self.request, self.workers, self.logs = request, request.workers, folder / WORKERS
        self.remote = request.cluster == "slurm"
        self.queue: Queue = Slurm(request) if self.remote else Processes(request)
        self.running: dict[Job, Share] = {}

    def execute(self, tasks: Sequence[Task], report: Report) -> None:
        if any(task.runs[0].plan.ensembles[0].hardware.num_nodes > 1 for task in tasks):
            raise UserError("A sweep's worker has one node, so trainer.num_nodes must be 1.")
        try:
            for hand in dealt(tasks, self.workers):
                self._submit(Share(hand))
            while self.running:
                for job in self._ended():
                    self._settle(job, self.running.pop(job))
                report(_share_done(tasks))
        finally:
            for job in self.queue.alive(list(self.running)) if self.running else ():
                self.queue.stop(job)
            while self.running:  # each saves its checkpoint
                for job in self._ended():
                    del self.running[job]

    def staying(self, planner: Planner) -> AbstractContextManager[None]:
        return nullcontext()  # an idle worker would hold its place in the queue

    def _submit(self, share: Share) -> None:
        tickets, logs = [Ticket.of(task) for task in share.tasks], self.logs.absolute()
        call = partial(work, tickets, Path.cwd(), logs, self.request.cpus_per_task)
        self.running[self.queue.submit(call, logs)] = share

    def _ended(self) -> list[Job]:
        time.sleep(self.queue.poll_seconds)
        alive = self.queue.alive(list(self.running))
        return [job for job in self.running if job not in alive]

    def _settle(self, job: Job, share: Share) -> None:
        """Submit again whatever a worker left, unless it came to the end of its tasks."""
        left = [task for task in share.tasks if task.unfinished()]
        if not left or (job.paths.result_pickle.exists() and job.exception() is None):
            return
        setbacks = 1 + (share.setbacks if len(left) == len(share.tasks) else 0)
        news = f"Worker {job.job_id} was lost; its log is {job.paths.stdout}."
        if setbacks > self.request.retries:
            for task in left:
                Ticket.of(task).fail(f"{news} hydra.launcher.retries allows no further try.")
        else:
            tqdm.write(f"{news} Submitting its work again.", file=sys.stderr)
            # The task that was under way goes last, in case it is what kills the worker.
            self._submit(Share([*left[1:], left[0]], setbacks))


def dealt(tasks: Sequence[Task], workers: int) -> list[list[Task]]:
    """Each task, longest first, to the worker with the least so far, as local workers take them."""
    hands: list[list[Task]] = [[] for _ in tasks[:workers]]
    loads = [0.0] * len(hands)
    for task in tasks:
        idlest = loads.index(min(loads))
        hands[idlest].append(task)
        loads[idlest] += task.seconds
    return hands


def _share_done(tasks: Sequence[Task]) -> float:
    """By one file of each task, since a cluster's filesystem is slow to ask."""
    done = [task for task in tasks if (task.runs[-1].folder / METRICS).exists()]
    return sum(len(task.runs) for task in done) / sum(len(task.runs) for task in tasks)
