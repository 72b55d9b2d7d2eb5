"""Keeping torch's threads quick on a machine where other programs want the cores too.

The threads of one operation wait for each other by spinning. Beside a busy process the kernel often
puts two of them on one core, where each spins through the other's turn, and a step takes many times
as long. Using fewer threads would cure that, but would change how sums are rounded, so that a
result depended on the load. Instead the same threads are kept apart and, if most of them have to
share a core, sleep while they wait.
"""

import ctypes
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import torch

PERIOD = 0.1  # seconds between looks
MEMORY = 4  # periods
CROWDED = 0.1  # of the time, that a thread spends waiting for a core
# With any of these, the user has said where threads run.
BINDINGS = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")

_watching = threading.Lock()
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Watch for other work while torch computes, and give way to it. Start no workers inside,
    since a child inherits its thread's cores. It does nothing off Linux."""
    threads = torch.get_num_threads()
    with ExitStack() as stack:
        if threads > 1 and _can_share(threads) and _watching.acquire(blocking=False):
            stack.callback(_watching.release)
            team, done = {threading.get_native_id(): None}, threading.Event()  # this thread first
            _in_team(threads, lambda: team.setdefault(threading.get_native_id()))
            watcher = threading.Thread(target=_watch, args=([*team], os.sched_getaffinity(0), done))
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(done.set)
        yield


def _can_share(threads: int) -> bool:
    return (
        multiprocessing.parent_process() is None  # in a fork, OpenMP would wait for lost threads
        and Path("/proc/self/schedstat").exists()
        and threads <= len(os.sched_getaffinity(0))
        and hasattr(ctypes.CDLL(None), "GOMP_parallel")
        and not any(name in os.environ for name in BINDINGS)
    )


def _watch(team: list[int], cores: set[int], done: threading.Event) -> None:
    """Spinning is still quicker while most threads have a core to themselves."""
    for (is_crowded, is_packed), periods in groupby(_crowding(team, done)):
        with (
            _apart(team, cores) if is_crowded else nullcontext(),
            _sleeping(len(cores)) if is_packed else nullcontext(),
        ):
            deque(periods, maxlen=0)


def _crowding(team: list[int], done: threading.Event) -> Iterator[tuple[bool, bool]]:
    """For each period until `done`: whether any thread has lately waited for a core, and most."""
    before, shares = np.array([*map(_waited, team)]), np.zeros(len(team))
    while not done.wait(PERIOD):
        now = np.array([*map(_waited, team)])
        shares += ((now - before).clip(0, PERIOD) / PERIOD - shares) / MEMORY
        before = now
        yield bool(shares.max() > CROWDED), bool(np.mean(shares > 2 * CROWDED) > 0.5)


def _waited(thread: int) -> float:
    """Seconds for which the thread has been ready to run, and not running."""
    with suppress(OSError):  # OpenMP may have ended it
        return int(Path(f"/proc/self/task/{thread}/schedstat").read_text().split()[1]) / 1e9
    return 0.0


@contextmanager
def _apart(team: list[int], cores: set[int]) -> Iterator[None]:
    """Give each thread cores of its own."""
    shares = {thread: sorted(cores)[place :: len(team)] for place, thread in enumerate(team)}
    if len(team) > 2:  # OpenMP replaces threads of a larger team, and new ones inherit the first's
        del shares[team[0]]
    with ExitStack() as stack:
        for thread, share in shares.items():
            _confine(thread, share)
            stack.callback(_confine, thread, [*cores])
        yield


def _confine(thread: int, cores: list[int]) -> None:
    if Path(f"/proc/self/task/{thread}").exists():
        with suppress(OSError):
            os.sched_setaffinity(thread, cores)


@contextmanager
def _sleeping(cores: int) -> Iterator[None]:
    """OMP_WAIT_POLICY is read only at start-up. But GNU OpenMP also stops spinning while it has
    more threads than cores, so an idle second team has the same effect."""
    ended = threading.Event()

    def idle() -> None:
        _in_team(cores, lambda: None)
        ended.wait()

    (holder := threading.Thread(target=idle)).start()
    try:
        yield
    finally:
        ended.set()
        holder.join()


def _in_team(threads: int, task: Callable[[], object]) -> None:
    """Call `task` in each of the OpenMP threads that work for this one."""
    ctypes.CDLL(None).GOMP_parallel(_Task(lambda _: task() and None), None, threads, 0)
