"""What both engines share: a quiet Trainer, checkpoints by the clock, and orderly interruption."""

import logging
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from traceback import walk_tb
from typing import Any, Protocol

import lightning as L
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from nnfit.engines.cuda import without_cuda
from nnfit.engines.ensemble import Hardware
from nnfit.errors import UserError
from nnfit.runs.files import load_tensors, save_tensors

# Seconds per step. A lighter step gains nothing from a second thread, and on a busy machine
# waiting for one at every operation makes it many times slower.
THREADS_FROM = 5e-4


class Pause(SIGTERMException):
    """Leaves a Trainer's fit between two steps, without the hooks that would end it."""


class Resumable(Protocol):
    def progress_state(self) -> dict[str, Any]: ...


@dataclass
class Session:
    """One call of an engine: where it saves, whom it reports to, and whether it must stop."""

    checkpoint: Path | None = None
    checkpoint_seconds: float = 30.0
    report: Callable[[float], None] = lambda _share: None  # is told the share of the work done
    saves_result: bool = False  # whether to leave a checkpoint even of work that is complete
    # Makes the user's arguments for a Trainer: callbacks, logger and flags. The standard engine
    # calls it anew for each network, and sends it to the other ranks, so it must pickle.
    trainer_options: Callable[[], dict[str, Any]] = dict
    notes: list[str] = field(default_factory=list)  # from the engine, for the log
    interrupted: bool = False
    _saved_at: float = field(default_factory=time.monotonic)

    def restore(self) -> dict[str, Any] | None:
        if self.checkpoint and self.checkpoint.exists():
            return load_tensors(self.checkpoint)
        return None

    def save(self, module: Resumable) -> None:
        """Write the checkpoint. Lightning's own pass through $TMPDIR, and a kill can tear them."""
        if self.checkpoint:
            self.checkpoint.parent.mkdir(exist_ok=True)
            save_tensors(self.checkpoint, module.progress_state())
        self._saved_at = time.monotonic()

    def tick(self, module: Resumable, share: float) -> None:
        """Report progress, and save if it is time to. Call between steps."""
        self.report(share)
        if time.monotonic() - self._saved_at >= self.checkpoint_seconds:
            self.save(module)

    def close(self, module: Resumable) -> None:
        """Save what is needed when the engine stops, and raise if a signal stopped it."""
        if self.interrupted or self.saves_result or (self.checkpoint and self.checkpoint.exists()):
            self.save(module)
        if self.interrupted:
            raise KeyboardInterrupt

    def interrupt(self, *_: object) -> None:
        self.interrupted = True

    @contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Hold Ctrl-C and SIGTERM back. `close` belongs inside: a worker gets a second signal from
        its parent, which must not cut short the saving that the first one began."""
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self.interrupt))
            yield

    def hold_sigterm(self) -> None:
        """Take SIGTERM back from a Trainer that has started. Its handler would leave the loop at a
        moment that cannot be resumed, and under DDP on one rank alone."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.interrupt)

    @contextmanager
    def running(self, hardware: Hardware) -> Iterator[None]:
        """The setting for a Trainer's fit, which ends quietly once the step under way is whole."""
        determinism = torch.get_deterministic_debug_mode()  # a Trainer sets it for the process
        try:
            with (
                self.holding_signals(),
                without_cuda() if hardware.accelerator == "cpu" else nullcontext(),
                _quiet(self.notes),
                _refusals(),
                suppress(SIGTERMException),  # which is Lightning's way to exit with 0
            ):
                yield
        finally:
            torch.set_deterministic_debug_mode(determinism)


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def new_trainer(hardware: Hardware, **options: Any) -> L.Trainer:
    """A Trainer that shows and stores nothing and runs one epoch, unless `options` differ."""
    plain: dict[str, Any] = {
        "max_epochs": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return L.Trainer(
        accelerator=hardware.accelerator,
        devices=hardware.devices,
        num_nodes=hardware.num_nodes,
        plugins=[LightningEnvironment()],  # left to detect Slurm, it would requeue the job itself
        use_distributed_sampler=False,
        **plain | options,
    )


@contextmanager
def _quiet(notes: list[str]) -> Iterator[None]:
    """Keep Lightning's adverts, hints and own deprecations off the terminal. A profiler's report
    still shows there, and is added to `notes`."""

    def note(record: logging.LogRecord) -> bool:
        notes.append(record.getMessage())
        return True

    reports = "lightning.pytorch.profilers.profiler"
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="lightning")
        for name in ("lightning", "lightning.pytorch", "lightning.fabric", reports):
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO if name == reports else logging.WARNING)
        logger.addFilter(note)
        stack.callback(logger.removeFilter, note)
        yield


@contextmanager
def _refusals() -> Iterator[None]:
    """Report what Lightning itself raises, such as a flag out of range, as the user's mistake."""
    try:
        yield
    except (MisconfigurationException, RuntimeError, ValueError) as error:
        *_, (frame, _) = walk_tb(error.__traceback__)
        if not frame.f_globals["__name__"].startswith("lightning."):
            raise
        raise UserError(f"Lightning's Trainer refused to go on: {error}") from None
