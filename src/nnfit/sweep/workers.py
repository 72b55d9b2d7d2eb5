"""Spreading tasks over this machine's cores.

Each task gets a forked process. It starts with the data and the imports already in memory, gives
all its memory back at the end, and takes no other task with it if it dies.
"""

import multiprocessing
import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, MutableSequence, Sequence
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import torch

from nnfit.errors import UserError
from nnfit.sweep.tasks import Task

INTERRUPTED = 130


class Cores:
    def __init__(self, workers: int | None = None) -> None:
        if workers is not None and (type(workers) is not int or workers < 1):
            raise UserError(f"hydra.launcher.workers={workers} is not allowed. Give 1 or more.")
        # Elsewhere, forking a process that has loaded the system's own libraries is not safe.
        self.workers = (workers or torch.get_num_threads()) if sys.platform == "linux" else 1

    def execute(self, tasks: Sequence[Task], report: Callable[[float], None]) -> None:
        shares: MutableSequence[float] = multiprocessing.RawArray("d", len(tasks))  # type: ignore[assignment]
        jobs = [len(task.runs) for task in tasks]

        def refresh() -> None:
            report(sum(map(float.__mul__, shares, map(float, jobs))) / (sum(jobs) or 1))

        def note(index: int, share: float) -> None:
            shares[index] = share
            refresh()

        if self.workers > 1 and all(
            task.runs[0].plan.jobs[0].hardware.is_one_cpu for task in tasks
        ):
            self._fork(tasks, shares, refresh)
        else:
            for index, task in enumerate(tasks):
                task.execute(partial(note, index))

    def _fork(
        self, tasks: Sequence[Task], shares: MutableSequence[float], refresh: Callable[[], None]
    ) -> None:
        waiting, context = deque(enumerate(tasks)), multiprocessing.get_context("fork")
        running: dict[BaseProcess, Task] = {}
        try:
            while waiting or running:
                while waiting and len(running) < self.workers:
                    index, task = waiting.popleft()
                    process = context.Process(target=_work, args=(task, shares, index, os.getpid()))
                    running[process] = task
                    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                        process.start()  # Python warns of the progress bar's thread
                ended = wait([process.sentinel for process in running], timeout=0.1)
                for process in [process for process in running if process.sentinel in ended]:
                    process.join()
                    _account_for(running.pop(process), process.exitcode)
                refresh()
        finally:
            started = [process for process in running if process.pid]
            for process in started:
                process.terminate()  # each saves its checkpoint
            for process in started:
                process.join()


def _work(task: Task, shares: MutableSequence[float], index: int, parent: int) -> None:
    def report(share: float) -> None:
        shares[index] = share
        if os.getppid() != parent:  # the sweep was killed, and may be resumed at any moment
            os._exit(INTERRUPTED)

    # One thread: the other cores have their own tasks, and OpenMP's pool does not survive a fork.
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes Ctrl-C on, once
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        task.execute(report)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _account_for(task: Task, code: int | None) -> None:
    if code == INTERRUPTED:
        raise KeyboardInterrupt
    if code:
        task.abandon(
            "failed", f"Its process ended with code {code}; it may have run out of memory."
        )
