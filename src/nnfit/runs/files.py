"""Writing files so that a reader, or a crash, never meets half of one."""

import io
import os
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnfit.errors import UserError
from nnfit.record import FORMAT


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which becomes `path` if the block ends well.

    It lies beside `path`, because a rename is atomic only within one filesystem.
    """
    draft = path.with_name(f".draft-{os.getpid()}{path.suffix.replace('.', '-')}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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

    try:
        with zipfile.ZipFile(path) as archive:  # torch.load skips the checksums
            if archive.testzip():
                raise damaged(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
        check_format(path, content["format"])
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, LookupError) as error:
        raise damaged(path) from error
    return content


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise UserError(
            f"{path} has format {version}, and this nnfit reads up to {FORMAT}. Upgrade nnfit."
        )


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged, or was not written by nnfit.")
