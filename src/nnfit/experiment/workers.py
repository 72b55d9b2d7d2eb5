"""Spreading independent pieces of work over this machine's cores.

Each piece gets a forked process. It starts with the data and the imports already in memory, gives
all its memory back at the end, and takes no other piece with it if it dies.
"""

import multiprocessing
import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import torch

Report = Callable[[float], None]  # is told the share of some work that is done

INTERRUPTED = 130


class Work(NamedTuple):
    run: Callable[[Report], None]
    size: float  # its weight in the progress bar
    on_death: Callable[[int], None] = lambda _code: None


def usable_cores() -> int:
    """Off Linux, forking a process that has loaded the system's own libraries is not safe."""
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return torch.get_num_threads() if can_fork else 1


def spread_over(workers: int, pieces: Sequence[Work], report: Report) -> None:
    """Run every piece, in order of starting. With one worker they run in this process."""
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
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                index, piece = waiting.popleft()
                child = context.Process(target=_work, args=(piece, shares, index, os.getpid()))
                running[child] = piece
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    child.start()  # Python warns of the progress bar's thread
            ended = wait([process.sentinel for process in running], timeout=0.1)
            for process in [process for process in running if process.sentinel in ended]:
                process.join()
                piece = running.pop(process)
                if process.exitcode == INTERRUPTED:
                    raise KeyboardInterrupt
                if process.exitcode:
                    piece.on_death(process.exitcode)
            refresh()
    finally:
        started = [process for process in running if process.pid]
        for process in started:
            process.terminate()  # each saves its checkpoint
        for process in started:
            process.join()


def _work(piece: Work, shares: Any, index: int, parent: int) -> None:
    def report(share: float) -> None:
        shares[index] = share
        if os.getppid() != parent:  # it was killed, and its folder may be resumed at any moment
            os._exit(INTERRUPTED)

    # One thread: the other cores have their own work, and OpenMP's pool does not survive a fork.
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes Ctrl-C on, once
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        piece.run(report)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OSError as error:
        sys.exit(f"Error: {error}")
