"""Spreading independent pieces of work over this machine's cores.

Each piece gets a forked process. It starts with the data and the imports already in memory, gives
all its memory back at the end, and takes no other piece with it if it dies.
"""

import ctypes
import gc
import math
import multiprocessing
import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

import torch

from nnfit.engines.cuda import without_cuda
from nnfit.errors import UserError
from nnfit.runs import interrupts

Report = Callable[[float], None]  # is told the share of some work that is done

PR_SET_PDEATHSIG = 1
CGROUP = Path("/sys/fs/cgroup")
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # versions 2 and 1


class Work(NamedTuple):
    run: Callable[[Report], None]
    size: float  # its weight in the progress bar
    on_death: Callable[[int], None] = lambda _code: None


def usable_cores(asked: int | None = None) -> int:
    """How many workers to run: `asked` if there are that many cores, or else torch's threads."""
    # Off Linux, forking a process that has loaded the system's own libraries is not safe.
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    cores = min(asked or torch.get_num_threads(), len(os.sched_getaffinity(0)), _quota())
    return int(cores) if cores == 1 or _can_train_in_a_fork() else 1


def _quota() -> float:
    """A container's share of the CPU, in cores. The affinity mask does not show it."""
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such file, or "max"
            time, period = map(int, " ".join((CGROUP / n).read_text() for n in names).split())
            return math.ceil(time / period) if time > 0 else math.inf
    return math.inf


def _can_train_in_a_fork() -> bool:
    """Whether torch will differentiate in a fork. It refuses once a backward pass has started its
    threads for the GPUs, and only trying tells whether this process has made one."""
    if not torch.backends.cuda.is_built():
        return True

    def attempt() -> None:
        with suppress(RuntimeError), torch.enable_grad():
            torch.ones((), requires_grad=True).backward()
            os._exit(0)
        os._exit(1)

    _start(child := multiprocessing.get_context("fork").Process(target=attempt))
    child.join()
    return child.exitcode == 0


def spread_over(workers: int, pieces: Sequence[Work], report: Report) -> None:
    """Run every piece, in order of starting. With one worker they run in this process."""
    interrupts.release()
    total = sum(piece.size for piece in pieces)
    shares = multiprocessing.RawArray("d", len(pieces))

    def refresh() -> None:
        report(sum(piece.size * share for piece, share in zip(pieces, shares, strict=True)) / total)

    def note(index: int, share: float) -> None:
        shares[index] = share
        refresh()

    if workers > 1:
        _fork(workers, pieces, shares, refresh)
    else:
        for index, piece in enumerate(pieces):
            piece.run(partial(note, index))


def _fork(workers: int, pieces: Sequence[Work], shares: Any, refresh: Callable[[], None]) -> None:
    waiting, context = deque(enumerate(pieces)), multiprocessing.get_context("fork")
    running: dict[BaseProcess, Work] = {}
    inbox, outbox = context.Pipe(duplex=False)  # for an error that stops all the work
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                index, piece = waiting.popleft()
                report = partial(shares.__setitem__, index)
                child = context.Process(target=_work, args=(piece, report, outbox, os.getpid()))
                running[child] = piece
                _start(child)
            ended = wait([process.sentinel for process in running], timeout=0.1)
            if inbox.poll():
                raise inbox.recv()
            for process in [process for process in running if process.sentinel in ended]:
                process.join()
                piece = running.pop(process)
                if process.exitcode:
                    piece.on_death(process.exitcode)
            refresh()
    finally:
        started = [process for process in running if process.pid]
        for process in started:
            process.terminate()  # each saves its checkpoint
        for process in started:
            process.join()
        inbox.close()
        outbox.close()


def _start(child: BaseProcess) -> None:
    """Start `child` with signals blocked, until it is ready to handle them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, interrupts.SIGNALS)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child.start()  # Python warns of the progress bar's thread
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _work(piece: Work, report: Report, outbox: Connection, parent: int) -> None:
    # A killed parent's folder may be resumed at once, so no worker may outlive it.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    gc.freeze()  # a collection would visit, and so copy, every object that it inherited
    # One thread: the other cores have their own work, and OpenMP's pool does not survive a fork.
    torch.set_num_threads(1)
    interrupts.install(held=False)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, interrupts.SIGNALS)
        with without_cuda():
            piece.run(report)
        interrupts.ignore()
    except (KeyboardInterrupt, UserError, OSError) as error:
        interrupts.ignore()
        outbox.send(error)
