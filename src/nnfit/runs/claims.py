"""Who may write in a folder, and what must hold before they do."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from nnfit.errors import UserError
from nnfit.runs import folder as files
from nnfit.runs.events import PATTERN
from nnfit.runs.files import DRAFT, load_tensors

LOCK = ".lock"


@contextmanager
def provisional(folder: Path, key: str = "folder") -> Iterator[None]:
    """Make `folder` and its parents, and take away again those that stay empty."""
    new: list[Path] = []
    try:
        try:
            new += takewhile(lambda path: not path.exists(), (folder, *folder.parents))
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise _unwritable(folder, key, error) from None
        yield
    finally:
        for path in new:
            files.remove_if_empty(path)


@contextmanager
def claimed(folder: Path, key: str, *, resuming: bool) -> Iterator[None]:
    """Hold `folder`, which the setting `key` names, against other processes."""
    with provisional(folder, key), _locked(folder, key):
        if resuming:
            _prepare(folder)
        else:
            files.check_free(folder)
        yield


@contextmanager
def sweep_held(job: Path, key: str) -> Iterator[None]:
    """Hold the lock of the sweep that `job` lies in, if any: that one lock covers its jobs."""
    sweep = job.resolve().parent
    inside = job.resolve().name.isdecimal() and (sweep / files.SWEEP).exists()
    with _locked(sweep, key) if inside else nullcontext():
        yield


def remove_checkpoints(folder: Path) -> None:
    shutil.rmtree(folder / files.CHECKPOINTS, ignore_errors=True)


@contextmanager
def _locked(folder: Path, key: str) -> Iterator[None]:
    """Hold the folder's lock file. The system lets go of it if this process dies."""
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"{folder} is in use by another nnfit process.") from None
    except OSError as error:
        raise _unwritable(folder, key, error) from None
    try:
        yield
    finally:
        # Where nothing began, nothing stays. Windows cannot delete a file that is held, and there
        # the release deletes it.
        if not (folder / files.LAUNCH).exists():
            with suppress(PermissionError):
                (folder / LOCK).unlink(missing_ok=True)
        lock.release()


def _prepare(folder: Path) -> None:
    """Refuse what cannot be resumed before anything changes, then clear what a kill left."""
    places = [folder, *files.job_folders(folder)]
    for place in places:
        written = (place / name for name in (files.HYDRA, files.CHECKPOINTS, files.LOG))
        for path in (place, *written, *place.glob(PATTERN)):
            if path != folder and path.is_symlink():
                raise UserError(f"{path} is a link, and resuming would write through it.")
        for path in () if files.is_finished(place) else place.glob(f"{files.CHECKPOINTS}/*.pt"):
            try:
                load_tensors(path)
            except UserError as error:
                raise UserError(f"{error} Without that file, its part trains anew.") from None
    for place in places:
        for inner in ("", files.HYDRA, files.CHECKPOINTS):
            for draft in (place / inner).glob(f"{DRAFT}*"):
                draft.unlink()
        if files.is_finished(place):
            remove_checkpoints(place)


def _unwritable(folder: Path, key: str, error: OSError) -> UserError:
    return UserError(
        f"{key}={folder} cannot be written: {error.strerror}. Give a folder that you can write to."
    )
