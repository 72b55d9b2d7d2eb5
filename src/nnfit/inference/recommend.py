"""Each user's best items among those that they have not rated."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nnfit.config import Layout
from nnfit.data.dataset import Store
from nnfit.errors import UserError
from nnfit.inference.model import Model
from nnfit.networks.recommender import Recommender
from nnfit.runs.files import load_tensors, save_tensors

if TYPE_CHECKING:
    from pandas import DataFrame

RATED = "rated.pt"  # beside the model, which itself holds no training rows
PAIRS_AT_ONCE = 2**15  # scored together, whose activations should stay in the cache
ROWS_AT_ONCE = 2**14  # written together


def save_rated(pairs: Store, folder: Path, earlier: str | None = None) -> None:
    """A run that started from `earlier` keeps its codes, so what was rated there still counts."""
    rated = [pairs[torch.arange(len(pairs))].int()]
    if earlier and (path := _beside(Path(earlier).expanduser())).exists():
        rated.append(load_tensors(path)["pairs"])
    save_tensors(folder / RATED, {"pairs": torch.cat(rated)})


def recommend(
    model: Model, run: Path, rows: Path, layout: Layout, top: int, level: float
) -> Iterator[DataFrame]:
    """The `top` items for each user that the file `rows` names, best first."""
    from pandas import DataFrame

    from nnfit.data.ratings.loading import RatingsEncoder, RatingsScaler
    from nnfit.inference.predict import with_predictions

    encoder, scaler = model.encoder, model.scaler
    if not (isinstance(encoder, RatingsEncoder) and isinstance(scaler, RatingsScaler)):
        raise UserError("top= needs a model that was trained with data=ratings.")
    if not (path := _beside(run)).exists():
        raise UserError(f"top= needs {path}, which lists what each user has rated.")
    # An item that only held-out rows name has no score of its own.
    items = scaler.items.known(torch.arange(len(encoder.items) + 1)).nonzero()[:, 0]
    ranking = _Ranking(model, items, load_tensors(path)["pairs"].long(), top)
    done: set[str] = set()
    for frame in encoder.read_users(rows, layout):
        users = [pair for pair in encoder.users_in(frame).items() if pair[0] not in done]
        at_once = max(ROWS_AT_ONCE // ranking.top, 1)
        for start in range(0, len(users), at_once):
            names, codes = zip(*users[start : start + at_once], strict=True)
            done.update(names)
            who, ranks, best = ranking.best(torch.tensor(codes))
            cells = [names[n] for n in who.tolist()], [encoder.items[n - 1] for n in best.tolist()]
            listed = DataFrame(dict(zip(encoder.fields.names, cells, strict=True)), dtype="str")
            listed["rank"] = ranks.numpy() + 1
            pairs = torch.stack([torch.tensor(codes)[who], best], dim=1)
            yield with_predictions(model, listed, pairs, level)
    if not done:
        raise UserError(f"{rows} names no user. Give a column called {encoder.fields.names[0]}.")


class _Ranking:
    def __init__(self, model: Model, items: Tensor, rated: Tensor, top: int) -> None:
        self.model, self.items, self.top = model, items, min(top, len(items))
        users, chosen = rated[torch.isin(rated[:, 1], items)].T.contiguous()
        self.raters, order = users.sort()
        self.rated = torch.searchsorted(items, chosen[order])  # as positions in `items`
        self.shortcuts = [n.against(items) for n in model.networks if isinstance(n, Recommender)]

    def best(self, users: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each item that is listed: a position in `users`, its rank from 0, and its code."""
        blocks = users.split(max(PAIRS_AT_ONCE // len(self.items), 1))
        tops = [self._unrated_scores(block).topk(self.top) for block in blocks]
        scores, places = map(torch.cat, zip(*tops, strict=True))
        who, ranks = (scores != -math.inf).nonzero().T
        return who, ranks, self.items[places[who, ranks]]

    def _unrated_scores(self, users: Tensor) -> Tensor:
        scores = self._scores(users)
        spans = torch.searchsorted(self.raters, torch.stack([users, users + 1], dim=1))
        for row, (first, last) in zip(scores, spans.tolist(), strict=True):
            row[self.rated[first:last]] = -math.inf
        return scores

    def _scores(self, users: Tensor) -> Tensor:
        """(users, items), rising with the prediction."""
        if not self.shortcuts:  # the user's own network
            return self.model.apply_to(torch.cartesian_prod(users, self.items)).view(len(users), -1)
        known = self.model.scaler.get_submodule("users")(users)
        parts = zip(self.shortcuts, self.model.parts, strict=True)
        return torch.stack([scores(known) * part.share for scores, part in parts]).sum(dim=0)


def _beside(run: Path) -> Path:
    """`run` is a folder or the model file in it."""
    return (run.parent if run.is_file() else run) / RATED
