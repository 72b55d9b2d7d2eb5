"""Turning Ctrl-C and SIGTERM into one KeyboardInterrupt, at a moment that can bear it."""

import signal
import sys
import threading
from traceback import walk_stack
from types import FrameType
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)
RETRY_SECONDS = 0.05

_held = False


def install(*, held: bool) -> None:
    """Handle the signals in a process of nnfit's own. If `held`, one waits for `release`."""
    global _held
    _held = held
    for number in SIGNALS:
        signal.signal(number, _interrupt)
    sys.unraisablehook = _rescue


def release() -> None:
    """Let signals interrupt. Call once there is a folder to resume."""
    global _held
    _held = False


def ignore() -> None:
    """Ignore the signals. Call when only exiting is left."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(_number: int, frame: FrameType | None) -> None:
    if _is_stopping():
        return  # a second signal must not cut short the saving that the first one began
    if _held or _is_importing(frame):
        _retry()
    else:
        raise KeyboardInterrupt


def _is_stopping() -> bool:
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _is_importing(frame: FrameType | None) -> bool:
    """Whether an import is under way. Libraries swallow an exception there, or abort on it."""
    return any("importlib._bootstrap" in each.f_code.co_filename for each, _ in walk_stack(frame))


def _retry() -> None:
    # As a signal again, so that it reaches an engine's handler if training has begun by then.
    timer = threading.Timer(RETRY_SECONDS, signal.raise_signal, [signal.SIGTERM])
    timer.daemon = True
    timer.start()


def _rescue(unraisable: Any) -> None:
    """Send an interruption again that Python dropped, as it does one raised in a destructor."""
    if unraisable.exc_type is KeyboardInterrupt:
        _retry()
    else:
        sys.__unraisablehook__(unraisable)
