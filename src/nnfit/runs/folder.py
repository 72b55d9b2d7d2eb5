"""The files of a run's or a sweep's folder."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from nnfit.errors import UserError
from nnfit.record import FORMAT, Metrics, Record, Status
from nnfit.runs.files import check_format, damaged, write
from nnfit.runs.trust import is_harmless

METRICS = "metrics.json"  # written last: a run is over once it says so
RECORD = "record.msgpack"
MODEL = "model.pt"
BACKBONE = "model.backbone"  # a frozen one's config and weights, which the model needs
REPORT = "report.html"
LOG = "train.log"
LAUNCH = "launch.json"
CHECKPOINTS = "checkpoints"
LEADERBOARD = "leaderboard.csv"
SWEEP = "multirun.yaml"
HYDRA = ".hydra"


class Launch(Struct):
    """How a run or a sweep was started, which is all that `resume=` needs to start it again."""

    overrides: list[str]
    directory: str  # what relative paths start from
    multirun: bool = False
    config_dir: str | None = None
    from_frame: bool = False  # the rows came from the caller's memory
    # Checksums of a run's rows, of its config and recipes, and of the model that it starts from.
    # Empty until the rows are read.
    data: str = ""
    settings: str = ""
    origin: str = ""
    format: int = FORMAT

    @property
    def flags(self) -> list[str]:
        return [f"--config-dir={self.config_dir}"] if self.config_dir else []

    @property
    def risky(self) -> list[str]:
        """The arguments that could run code, which whoever resumes has to type again."""
        return [*(line for line in self.overrides if not is_harmless(line)), *self.flags]


class _Versioned(Struct):
    format: int


def write_json(path: Path, content: Struct) -> None:
    write(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def log(folder: Path, lines: Sequence[str]) -> None:
    now = f"{datetime.now():%Y-%m-%d %H:%M:%S}"
    with (folder / LOG).open("a", encoding="utf-8") as file:
        file.writelines(f"[{now}] {line}\n" for line in lines)


def abandon(folder: Path, status: Status, engine: str, cause: str) -> None:
    """Mark a run that will not finish, as far as the disk allows."""
    metrics = Metrics(format=FORMAT, status=status, engine=engine, findings=[], error=cause)
    with suppress(OSError):
        if not is_finished(folder):
            write_json(folder / METRICS, metrics)
            log(folder, [cause])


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


def resume_hint(folder: Path, *, own: bool = False) -> str:
    """Only a folder that is this process's `own` has its risky arguments ready to paste."""
    trusted = read_launch(folder).risky if own else []
    return f"To go on: nnfit train {shlex.join([f'resume={folder}', *trusted])}"


def job_folders(sweep: Path) -> list[Path]:
    jobs = (path for path in sweep.iterdir() if path.name.isdecimal() and path.is_dir())
    return sorted(jobs, key=lambda path: int(path.name))


def check_free(folder: Path) -> None:
    if (folder / LAUNCH).exists():
        raise UserError(
            f"{folder} already holds a run. Choose another folder, "
            f"or continue an unfinished run with resume={folder}."
        )
    for name in (METRICS, MODEL, BACKBONE, REPORT, LEADERBOARD, SWEEP, HYDRA, CHECKPOINTS):
        if (folder / name).exists():
            raise UserError(f"{folder} already holds {name}, which a run would overwrite.")


def _read_json[T](path: Path, kind: type[T]) -> T:
    def decode(content: bytes, type: type[T]) -> T:
        check_format(path, msgspec.json.decode(content, type=_Versioned).format)
        return msgspec.json.decode(content, type=type)

    return _read(path, decode, kind)


def _read[T](path: Path, decode: Callable[..., T], kind: type[T]) -> T:
    if not path.is_file():
        cause = f"it has no {path.name}" if path.parent.exists() else "it does not exist"
        raise UserError(f"{path.parent} is not the folder of a run: {cause}.")
    try:
        return decode(path.read_bytes(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(path) from error
