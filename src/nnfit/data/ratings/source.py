"""Ratings as a data source: their default recipe, baseline, export signature and fine-tuning."""

from collections.abc import Callable

import torch
from msgspec.structs import replace
from torch import Tensor

from nnfit import config
from nnfit.data.codes import CodeSource, appended, occurrences
from nnfit.data.dataset import Dataset
from nnfit.data.folds import Fold
from nnfit.data.ratings import loading
from nnfit.data.ratings.loading import RatingsEncoder
from nnfit.data.recipes import batch_for, clamp, epochs_for, usual_loss
from nnfit.data.sources import Features, Signature, Translation, Wishes
from nnfit.recipe import Architecture, Loss, Optimizer, Recipe
from nnfit.spec import Pairs

SHRINKAGE = 5.0  # ratings' worth of belief that a user or an item is average


class RatingsSource(CodeSource):
    encoder = RatingsEncoder
    baseline_name = "user and item means"

    def load(self, options: config.Data) -> Dataset:
        return loading.load(options)

    def recipes(self, dataset: Dataset, wishes: Wishes) -> list[Recipe]:
        model = wishes.model or "recommender"
        return [for_ratings(model, len(dataset.rows), usual_loss(dataset.spec))]

    def features(self, inputs: Pairs) -> Features:
        count, first = inputs.users + inputs.items, torch.tensor([0, inputs.users])
        return lambda pairs: occurrences(pairs + first, count), count

    def own_baseline(self, fold: Fold) -> Callable[[Tensor], Tensor] | None:
        """A mean, and shrunken offsets for users and items, each fitted in turn to what is left."""
        pairs = fold.dataset.encoder.inputs
        if fold.dataset.targets[0].classes or not isinstance(pairs, Pairs):
            return None
        ids = fold.inputs(fold.train, torch.float64).long() + torch.tensor([0, pairs.users])
        y = fold.targets(fold.train, torch.float64)[:, 0]
        offsets, mean = y.new_zeros(pairs.users + pairs.items), y.mean()
        counts = ids.flatten().bincount(minlength=len(offsets))
        for side in (1, 0) * 10:
            left = (y - mean - offsets[ids[:, 1 - side]]) / (counts + SHRINKAGE)[ids[:, side]]
            offsets.index_fill_(0, ids[:, side], 0).index_add_(0, ids[:, side], left)
        users, items = offsets.split([pairs.users, pairs.items])
        return lambda x: (mean + users[x[:, 0]] + items[x[:, 1]])[:, None]

    def signature(self, encoder: RatingsEncoder) -> Signature:
        text = "int64 (batch, 2): user and item codes"
        return Signature(torch.ones(3, 2, dtype=torch.int64), text)

    def translation(
        self, dataset: Dataset, new: RatingsEncoder, old: RatingsEncoder
    ) -> Translation:
        # None stands in for the unknown code, which comes first.
        users, user_codes = appended((None, *new.users), (None, *old.users))
        items, item_codes = appended((None, *new.items), (None, *old.items))
        encoder = replace(new, users=users[1:], items=items[1:])
        note = (
            f"{len(encoder.users) - len(old.users):,} users and "
            f"{len(encoder.items) - len(old.items):,} items join the earlier run's."
        )

        def recode(pairs: Tensor) -> Tensor:
            return torch.stack([user_codes[pairs[:, 0]], item_codes[pairs[:, 1]]], dim=1)

        return Translation(encoder, recode, [note])


def for_ratings(model: str, rows: int, loss: Loss) -> Recipe:
    # Every step updates every embedding, so a larger table takes larger batches.
    batch_size = batch_for(rows, clamp(rows // 80, 256, 16_384))
    return Recipe(
        Architecture(model, width=32, activation="relu", dropout=0.3, embedding=32),
        # Adam's decay, unlike AdamW's, is a Gaussian prior: one whose weight falls as rows are
        # added, and which shrinks most the users and items with the fewest ratings.
        Optimizer("adam", lr=0.01, weight_decay=min(30 / rows, 0.01)),
        loss,
        schedule="cosine",
        max_epochs=epochs_for(rows, batch_size, 30, least_steps=500, most_steps=10_000),
        batch_size=batch_size,
    )
