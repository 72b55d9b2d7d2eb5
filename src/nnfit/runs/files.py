"""Writing files so that a reader, or a crash, never meets half of one."""

import io
import os
import pickle
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nnfit.errors import UserError
from nnfit.record import FORMAT

DRAFT = ".draft-"
SIGNATURE = "Written by nnfit export"  # by which a later export knows that it may replace the file
# What zipfile and torch raise, depending on which byte is wrong.
_UNREADABLE = (
    zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, OSError, RuntimeError,
    LookupError, TypeError, ValueError,
)  # fmt: skip


def cache_folder() -> Path:
    """For what only saves time, and may be deleted."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nnfit"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which becomes `path` if the block ends well, with the same permissions.

    It lies beside `path`, because a rename is atomic only within one filesystem.
    """
    draft = path.with_name(f"{DRAFT}{os.getpid()}{path.suffix.replace('.', '-')}")
    try:
        if existed := path.exists():
            draft.touch(0o600)  # the file may be private
        yield draft
        if existed:
            with suppress(FileNotFoundError):
                _copy_permissions(path, draft)
        draft.replace(path)
    except BaseException as error:
        draft.unlink(missing_ok=True)
        # A full disk names no file.
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def _copy_permissions(earlier: Path, draft: Path) -> None:
    facts = earlier.stat()
    if hasattr(os, "chown"):  # Windows has none
        with suppress(OSError):  # a user may choose among their groups; only root may give away
            os.chown(draft, -1, facts.st_gid)
            os.chown(draft, facts.st_uid, -1)
    shutil.copymode(earlier, draft)


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    """Store tensors, numbers, text and containers of them."""
    import torch

    buffer = io.BytesIO()  # torch reports a full disk as a RuntimeError that names no cause
    torch.save({"format": FORMAT, **content}, buffer)
    write(path, buffer.getvalue())


def load_tensors(path: Path) -> dict[str, Any]:
    """Read what `save_tensors` stored. No code in the file can run."""
    import torch

    verify(path)
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        version = int(content["format"])
    except _UNREADABLE as error:
        raise damaged(path) from error
    check_format(path, version)
    return content


def verify(path: Path) -> None:
    """Test the checksums in a file of tensors, which torch.load skips."""
    with path.open("rb") as file:
        try:
            sound = zipfile.ZipFile(file).testzip() is None
        except _UNREADABLE:
            sound = False
    if not sound:
        raise damaged(path)


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise UserError(
            f"{path} has format {version}, and this nnfit reads up to {FORMAT}. Upgrade nnfit."
        )


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged, or was not written by nnfit.")
