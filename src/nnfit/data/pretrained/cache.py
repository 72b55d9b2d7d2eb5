"""Features that have been computed, kept between commands. A row is known by its content, so a
file that is added, renamed or changed costs only its own."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from nnfit.errors import UserError
from nnfit.runs.files import load_tensors, save_tensors

SHARD = 512  # rows to a file, which is all that an interruption loses


def cached(
    folder: Path, digests: Sequence[bytes], compute: Callable[[list[int]], Tensor]
) -> tuple[Tensor, int]:
    """(N, D) features, and how many of them had to be computed. `compute` takes row numbers."""
    found = _read(folder, set(digests))
    missing = list(
        {digest: row for row, digest in enumerate(digests) if digest not in found}.values()
    )
    with tqdm(
        desc="Computing features", total=len(missing), disable=None if missing else True
    ) as bar:
        for start in range(0, len(missing), SHARD):
            rows = missing[start : start + SHARD]
            keys, features = [digests[row] for row in rows], compute(rows)
            found |= zip(keys, features, strict=True)
            with suppress(OSError):  # a cache that cannot be written only costs time
                _write(folder, keys, features)
            bar.update(len(rows))
    return torch.stack([found[digest] for digest in digests]), len(missing)


def _read(folder: Path, wanted: set[bytes]) -> dict[bytes, Tensor]:
    found: dict[bytes, Tensor] = {}
    for path in sorted(folder.glob("*.pt")):
        with suppress(UserError, OSError):  # what was in a damaged file is computed again
            shard = load_tensors(path)
            pairs = zip(map(bytes, shard["digests"].numpy()), shard["features"], strict=True)
            found |= {digest: features for digest, features in pairs if digest in wanted}
    return found


def _write(folder: Path, digests: list[bytes], features: Tensor) -> None:
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)  # features tell of the user's data
    folder.mkdir(exist_ok=True)
    keys = torch.from_numpy(np.array([list(digest) for digest in digests], np.uint8))
    save_tensors(folder / f"{uuid.uuid4().hex}.pt", {"digests": keys, "features": features})
