"""Each user's best items among those that they have not rated."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from nnfit.data.dataset import Store
from nnfit.errors import UserError
from nnfit.inference.model import Model
from nnfit.runs.files import load_tensors, save_tensors

if TYPE_CHECKING:
    from pandas import DataFrame

RATED = "rated.pt"  # beside the model, which itself holds no training rows


def save_rated(pairs: Store, folder: Path, earlier: str | None = None) -> None:
    """A run that started from `earlier` keeps its codes, so what was rated there still counts."""
    rated = [pairs[torch.arange(len(pairs))].int()]
    if earlier and (path := _beside(Path(earlier).expanduser())).exists():
        rated.append(load_tensors(path)["pairs"])
    save_tensors(folder / RATED, {"pairs": torch.cat(rated)})


def recommend(model: Model, run: Path, rows: Path, top: int) -> Iterator["DataFrame"]:
    """The `top` items for each user that the file `rows` names, best first."""
    from pandas import DataFrame

    from nnfit.data.ratings import RatingsEncoder, RatingsScaler
    from nnfit.inference.predict import with_predictions

    encoder, scaler = model.encoder, model.scaler
    if not (isinstance(encoder, RatingsEncoder) and isinstance(scaler, RatingsScaler)):
        raise UserError("top= needs a model that was trained with data=ratings.")
    if not (path := _beside(run)).exists():
        raise UserError(f"top= needs {path}, which lists what each user has rated.")
    rated = load_tensors(path)["pairs"].long()
    rated = rated[rated[:, 0].argsort()].T.contiguous()  # (2, N), by user
    # An item that only held-out rows name has no score of its own.
    items = torch.arange(1, len(encoder.items) + 1)
    items, done = items[scaler.items.known(items)], set()
    for frame in encoder.read_users(rows):
        for name, user in encoder.users_in(frame).items():
            if name in done:
                continue
            done.add(name)
            first, last = torch.searchsorted(rated[0], torch.tensor([user, user + 1]))
            unrated = items[~torch.isin(items, rated[1, first:last])]
            pairs = torch.stack([torch.full_like(unrated, user), unrated], dim=1)
            scores = model.apply_to(pairs)[:, 0]
            best = pairs[scores.topk(min(top, len(pairs))).indices]
            names = [name] * len(best), [encoder.items[item - 1] for item in best[:, 1].tolist()]
            listed = DataFrame(dict(zip(encoder.fields.names, names, strict=True)), dtype="str")
            listed["rank"] = range(1, len(best) + 1)
            yield with_predictions(model, listed, best)
    if not done:
        raise UserError(f"{rows} names no user. Give a column called {encoder.fields.names[0]}.")


def _beside(run: Path) -> Path:
    """`run` is a folder or the model file in it."""
    return (run.parent if run.is_file() else run) / RATED
