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


def save_rated(pairs: Store, folder: Path) -> None:
    save_tensors(folder / RATED, {"pairs": pairs[torch.arange(len(pairs))].int()})


def recommend(model: Model, run: Path, rows: Path, top: int) -> Iterator["DataFrame"]:
    """The `top` items for each user that the file `rows` names, best first."""
    from pandas import DataFrame

    from nnfit.data.ratings import RatingsEncoder
    from nnfit.inference.predict import with_predictions

    encoder = model.encoder
    if not isinstance(encoder, RatingsEncoder):
        raise UserError("top= needs a model that was trained with data=ratings.")
    rated = load_tensors(run / RATED)["pairs"].long()
    rated = rated[rated[:, 0].argsort()].T.contiguous()  # (2, N), by user
    items, done = torch.arange(1, len(encoder.items) + 1), set()
    for frame in encoder.read(rows):
        for name, user in encoder.users_in(frame).items():
            if name in done:
                continue
            done.add(name)
            first, last = torch.searchsorted(rated[0], torch.tensor([user, user + 1]))
            unrated = items[~torch.isin(items, rated[1, first:last])]
            pairs = torch.stack([torch.full_like(unrated, user), unrated], dim=1)
            best = unrated[model.apply_to(pairs)[:, 0].topk(min(top, len(unrated))).indices]
            names = [name] * len(best), [encoder.items[item - 1] for item in best.tolist()]
            listed = DataFrame(dict(zip(encoder.fields.names, names, strict=True)), dtype="str")
            listed["rank"] = range(1, len(best) + 1)
            yield with_predictions(
                model, listed, torch.stack([torch.full_like(best, user), best], 1)
            )
