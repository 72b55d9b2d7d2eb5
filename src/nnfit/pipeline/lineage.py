"""Which rows a model has been trained on, so that a run which starts from it scores none."""

import io
import shlex
from pathlib import Path

import msgspec
import numpy as np
import torch
import yaml
from torch import Tensor

from nnfit import config
from nnfit.data import sources
from nnfit.data.dataset import Dataset
from nnfit.errors import UserError
from nnfit.evaluation import copies
from nnfit.runs.files import damaged, write
from nnfit.runs.folder import HYDRA, read_launch, read_record

TRAINED_ON = "trained_on.npy"  # (2, N) fingerprints: of the inputs, and of inputs and targets


def save_trained_on(folder: Path, prints: Tensor, earlier: Tensor | None) -> None:
    """With those of the earlier run, whose weights this one has inherited."""
    content = io.BytesIO()
    np.save(content, prints if earlier is None else torch.cat([earlier, prints], dim=1))
    write(folder / TRAINED_ON, content.getvalue())


def read_trained_on(run: Path) -> Tensor | None:
    """None if that cannot be known."""
    folder = run.parent if run.is_file() else run
    if not (path := folder / TRAINED_ON).exists():
        return _from_its_data(folder)
    try:
        return torch.from_numpy(np.load(path)).view(2, -1)
    except (ValueError, EOFError, RuntimeError) as error:
        raise damaged(path) from error


def were_trained_on(
    earlier: Tensor, same_targets: bool, dataset: Dataset, prints: Tensor
) -> Tensor:
    """(N,) booleans. A table's row with a new value of the target is a new reading, as when a
    sensor is calibrated again at the same points."""
    if same_targets and dataset.spec.inputs.is_light:
        return torch.isin(copies.with_targets(prints, dataset.rows.targets), earlier[1])
    return torch.isin(prints, earlier[0])


def longer_training(run: Path, epochs: int) -> str | None:
    """The command that trains `run` for that many more epochs, with its held-out rows intact."""
    try:
        launch, recipe = read_launch(run), read_record(run).recipe
    except UserError:
        return None
    kept = [line for line in launch.overrides if not line.startswith("trainer.max_epochs=")]
    more = f"trainer.max_epochs={recipe.max_epochs + epochs}"
    return None if launch.from_frame else shlex.join(["nnfit", "train", *launch.flags, *kept, more])


def _from_its_data(folder: Path) -> Tensor | None:
    """Format 1 kept no fingerprints, so all of its rows count, if they can still be read."""
    try:
        launch = read_launch(folder)
        tree = yaml.safe_load((folder / HYDRA / "config.yaml").read_bytes())
        if launch.format > 1 or launch.from_frame or launch.origin:
            return None
        data = msgspec.convert(tree["data"] | {"test_path": None}, config.Data)
        path = data.path and str(Path(launch.directory, data.path))
        rows = sources.load(msgspec.structs.replace(data, path=path)).rows
    except UserError, OSError, LookupError, TypeError, yaml.YAMLError, msgspec.ValidationError:
        return None
    if not launch.data.startswith(f"{len(rows)}:"):  # the file has changed since
        return None
    prints = copies.fingerprints(rows.inputs)
    return torch.stack([prints, copies.with_targets(prints, rows.targets)])
