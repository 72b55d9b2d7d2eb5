"""The processes that train one model together.

Rank 0 is the command itself. The others read no config and write no file: they wait for it to send
a function, and call it. Lightning's own launcher would run the whole command, sweep and all, again
in each of them.
"""

import atexit
import gc
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import torch
import torch.distributed as dist

from nnfit.engines.cuda import cuda_works
from nnfit.engines.ddp.launcher import Place, launched
from nnfit.engines.ensemble import Hardware
from nnfit.errors import UserError

Order = Callable[[], object]

# A rank may idle while rank 0 reads data. A rank's death is noticed at once, by its socket.
PATIENCE = timedelta(days=1)

_team = ExitStack()  # starting a process takes seconds, so one team serves a whole sweep


def check(hardware: Hardware) -> None:
    """Refuse a number of devices or nodes that is not there."""
    asked = f"trainer.devices={hardware.devices}"
    if (place := launched()) and place.ranks != hardware.ranks:
        raise UserError(
            f"The launcher started {place.ranks} processes, but {asked} times "
            f"trainer.num_nodes={hardware.num_nodes} makes {hardware.ranks}. Make them equal."
        )
    if hardware.num_nodes > 1 and not place:
        raise UserError(
            f"trainer.num_nodes={hardware.num_nodes} needs one process for each device, started by "
            "torchrun, or by srun with MASTER_ADDR and MASTER_PORT set."
        )
    counts = {"cuda": torch.cuda.device_count, "mps": lambda: 1, "cpu": os.cpu_count}
    if hardware.devices > (present := counts[hardware.accelerator]() or 1):
        raise UserError(f"{asked} is more than the {present} that this machine has.")


def join(place: Place, store: str | None = None) -> None:
    """Meet the other ranks through the file `store`, or else at the launcher's address."""
    if not store and "MASTER_PORT" not in os.environ:
        raise UserError("MASTER_ADDR is set and MASTER_PORT is not. Set it to a free port.")
    # Imported later, as DDP would, it holds the group for ever in its default arguments.
    import_module("torch.distributed.nn")
    with_gpus = dist.is_nccl_available() and cuda_works()
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if with_gpus else "gloo",
        store=dist.FileStore(store, place.ranks) if store else None,
        rank=place.rank,
        world_size=place.ranks,
        timeout=PATIENCE,
    )
    _team.callback(_leave)
    atexit.register(dismiss)


def follow() -> int:
    """Carry out rank 0's orders until it has no more. Returns the exit code."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # between orders, stopping is for rank 0 to decide
    try:
        with _team, _noticing_losses():
            while order := _broadcast(None):
                order()
    except ChildProcessError:
        return 1  # the rank that failed has said why
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0


def send(order: Order, ranks: int) -> None:
    """Have every other rank call `order`, starting them if need be. Call within `leading`."""
    if dist.is_initialized() and dist.get_world_size() != ranks:
        dismiss()
    if not dist.is_initialized():
        if launched():
            raise ChildProcessError("The other processes ended when an earlier job failed.")
        _start(ranks)
    _broadcast(order)


@contextmanager
def leading() -> Iterator[None]:
    """Give the team up after a failure, when the ranks may be at different points of a step."""
    try:
        with _noticing_losses():
            yield
    except Exception:  # an interruption is held back until they all wait for the next order
        _team.close()
        raise


def dismiss() -> None:
    with _team, suppress(ChildProcessError), _noticing_losses():
        if dist.is_initialized():
            _broadcast(None)


def _leave() -> None:
    """Destroy the process group. gloo's threads abort the process if they outlive Python. They end
    with the last reference to their group, and Lightning's cycles hold some."""
    gc.unfreeze()
    gc.collect()
    dist.destroy_process_group()


def _start(ranks: int) -> None:
    """Start the other ranks, which meet through a file: a TCP store listens on every interface."""
    store = str(Path(_team.enter_context(tempfile.TemporaryDirectory(prefix="nnfit-")), "store"))
    loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    for library in ("GLOO", "NCCL"):
        os.environ[f"{library}_SOCKET_IFNAME"] = loopback
    followers = []
    for rank in range(1, ranks):
        process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "nnfit.engines.ddp.follower",
                str(rank),
                str(ranks),
                store,
            ],
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C goes to rank 0, which passes it on between steps
        )
        followers.append(_team.enter_context(process))
        _team.callback(process.kill)
    # Joining would wait in vain for a process that died as it started.
    if not all(process.stdout and process.stdout.readline() for process in followers):
        raise ChildProcessError("A process for another device could not start.")
    join(Place(0, ranks), store)


def _broadcast(order: Order | None) -> Order | None:
    box = [order]
    dist.broadcast_object_list(box, src=0)
    return box[0]


@contextmanager
def _noticing_losses() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # gloo's errors have no class, but name their source file
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        raise ChildProcessError("Another of the training processes has ended.") from error
