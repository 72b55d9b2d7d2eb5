"""Spreading independent pieces of work over this machine's cores.

Workers are forked, so they start with the data and the imports already in memory. Each takes one
piece after another, and if it dies it takes no other piece with it.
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
from contextlib import closing, suppress
from dataclasses import dataclass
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
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, in bytes. At its own, which are far lower, a tensor
# of any size is fresh pages from the system each time, which cost more than the sums done in them.
MALLOC_OPTIONS = {-1: 2**28, -3: 2**25}
CGROUP = Path("/sys/fs/cgroup")
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # versions 2 and 1


class Work(NamedTuple):
    run: Callable[[Report], None]
    size: float  # its weight in the progress bar
    on_death: Callable[[int], None] = lambda _code: None
    # Gives `run` in a form that pickles, for a worker that was forked before this piece was made.
    portable: Callable[[], Callable[[Report], None]] | None = None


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
    with closing(Pool(workers)) as pool:
        pool.run(pieces, report)


@dataclass(eq=False)
class _Worker:
    process: BaseProcess
    line: Connection
    share: Any  # of its piece that is done, in shared memory
    pieces: Sequence[Work]  # that it was forked with, and so can be told by number


class Pool:
    """Workers that stay from one `run` to the next, until `close`. A new one spends a good part of
    a second copying the pages that it touches."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, Work] = {}

    def run(self, pieces: Sequence[Work], report: Report) -> None:
        interrupts.release()
        waiting, total, done = deque(enumerate(pieces)), sum(piece.size for piece in pieces), 0.0
        while self.size == 1 and waiting:
            _, piece = waiting.popleft()
            piece.run(partial(_report_part, report, done / total, piece.size / total))
            done += piece.size
        while waiting or self._busy:
            while waiting and len(self._busy) < self.size:
                self._hand_out(pieces, *waiting.popleft())
            done += sum(piece.size for piece in self._ended())
            under_way = sum(piece.size * worker.share.value for worker, piece in self._busy.items())
            report((done + under_way) / total)

    def close(self) -> None:
        for worker in self._idle:
            with suppress(OSError):
                worker.line.send(None)
        workers = [worker for worker in (*self._idle, *self._busy) if worker.process.pid]
        for worker in set(workers) - set(self._idle):
            worker.process.terminate()  # each saves its checkpoint
        for worker in workers:
            worker.process.join()
            worker.line.close()
        self._idle, self._busy = [], {}

    def _hand_out(self, pieces: Sequence[Work], index: int, piece: Work) -> None:
        self._idle = [worker for worker in self._idle if worker.process.is_alive()]
        if self._idle:
            self._busy[worker := self._idle.pop()] = piece
        else:
            context = multiprocessing.get_context("fork")
            (line, far_end), share = context.Pipe(), context.RawValue("d")
            process = context.Process(target=_work, args=(pieces, share, far_end, os.getpid()))
            self._busy[worker := _Worker(process, line, share, pieces)] = piece
            with far_end:
                _start(process)
        worker.share.value = 0
        with suppress(OSError):  # it has died, which `_ended` will see
            worker.line.send(index if worker.pieces is pieces else piece.portable())  # type: ignore[misc]

    def _ended(self) -> list[Work]:
        """The pieces that have ended, or whose workers have died, after a short wait for one."""
        wait([each for w in self._busy for each in (w.line, w.process.sentinel)], timeout=0.1)
        ended = []
        for worker in [w for w in self._busy if w.line.poll() or not w.process.is_alive()]:
            if isinstance(answer := _answer(worker.line), BaseException):
                raise answer
            ended.append(piece := self._busy.pop(worker))
            if answer:
                self._idle.append(worker)
            else:
                worker.process.join()
                piece.on_death(worker.process.exitcode or 0)
        return ended


def _report_part(report: Report, start: float, length: float, share: float) -> None:
    report(start + share * length)


def _answer(line: Connection) -> bool | BaseException:
    """Whether a worker lived to finish its piece, or else an error that stops all the work."""
    try:
        return line.poll() and line.recv()
    except EOFError, OSError:
        return False


def _start(child: BaseProcess) -> None:
    """Start `child` with signals blocked, until it is ready to handle them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, interrupts.SIGNALS)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child.start()  # Python warns of the progress bar's thread
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _work(pieces: Sequence[Work], share: Any, line: Connection, parent: int) -> None:
    # A killed parent's folder may be resumed at once, so no worker may outlive it.
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    for option in MALLOC_OPTIONS.items() if hasattr(libc, "mallopt") else ():
        libc.mallopt(*option)
    gc.freeze()  # a collection would visit, and so copy, every object that it inherited
    # One thread: the other cores have their own work, and OpenMP's pool does not survive a fork.
    torch.set_num_threads(1)
    interrupts.install(held=False)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, interrupts.SIGNALS)
        with without_cuda():
            for order in iter(line.recv, None):
                run = pieces[order].run if isinstance(order, int) else order
                run(partial(setattr, share, "value"))
                line.send(True)
        interrupts.ignore()
    except (KeyboardInterrupt, UserError, OSError) as error:
        interrupts.ignore()
        line.send(error)
