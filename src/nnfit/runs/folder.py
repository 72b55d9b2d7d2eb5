"""The files of a run's or a sweep's folder, and who may write there."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from nnfit.errors import UserError
from nnfit.record import FORMAT, Metrics, Record
from nnfit.runs.files import check_format, damaged, write

METRICS = "metrics.json"  # written last: a run is over once it says so
RECORD = "record.msgpack"
MODEL = "model.pt"
REPORT = "report.html"
LOG = "train.log"
LAUNCH = "launch.json"
CHECKPOINTS = "checkpoints"
LEADERBOARD = "leaderboard.csv"

T = TypeVar("T")


class Launch(Struct):
    """How a run or a sweep was started, which is all that `resume=` needs to start it again."""

    overrides: list[str]
    directory: str  # what relative paths start from
    multirun: bool
    data: str = ""  # a checksum of the rows that a run trains on
    format: int = FORMAT


class _Versioned(Struct):
    format: int


def write_json(path: Path, content: Metrics | Launch) -> None:
    write(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def write_record(folder: Path, record: Record) -> None:
    write(folder / RECORD, msgspec.msgpack.encode(record))  # JSON has no NaN, and curves may


def read_metrics(folder: Path) -> Metrics:
    return _read_json(folder / METRICS, Metrics)


def read_launch(folder: Path) -> Launch:
    return _read_json(folder / LAUNCH, Launch)


def read_record(folder: Path) -> Record:
    metrics = read_metrics(folder)
    if metrics.status in ("failed", "interrupted"):
        raise UserError(f"{folder} has no results: its status is {metrics.status}.")
    return _read(folder / RECORD, msgspec.msgpack.decode, Record)


def is_finished(folder: Path) -> bool:
    """Whether training again could only repeat the result."""
    return (folder / METRICS).exists() and read_metrics(folder).status in ("ok", "diverged")


def shortened(folder: Path) -> Path:
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def resume_hint(folder: Path) -> str:
    return f"To go on: nnfit train {shlex.quote(f'resume={folder}')}"


def job_folders(sweep: Path) -> list[Path]:
    jobs = (path for path in sweep.iterdir() if path.name.isdecimal() and path.is_dir())
    return sorted(jobs, key=lambda path: int(path.name))


def check_free(folder: Path) -> None:
    if any((folder / name).exists() for name in (LAUNCH, METRICS, MODEL)):
        raise UserError(
            f"{folder} already holds a run. Choose another folder, "
            f"or continue an unfinished run with resume={folder}."
        )


@contextmanager
def claimed(folder: Path, *, resuming: bool) -> Iterator[None]:
    """Hold `folder` against other processes. The system lets go of it if this one dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"{folder} is in use by another nnfit process.") from None
    try:
        if not resuming:
            check_free(folder)
        yield
    finally:
        if not (folder / LAUNCH).exists():  # nothing began, so nothing stays
            (folder / ".lock").unlink(missing_ok=True)
            remove_if_empty(folder)
        lock.release()


def _read_json(path: Path, kind: type[T]) -> T:
    check_format(path, _read(path, msgspec.json.decode, _Versioned).format)
    return _read(path, msgspec.json.decode, kind)


def _read(path: Path, decode: Callable[..., T], kind: type[T]) -> T:
    if not path.is_file():
        raise UserError(f"{path.parent} is not the folder of a run: it has no {path.name}.")
    try:
        return decode(path.read_bytes(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(path) from error
