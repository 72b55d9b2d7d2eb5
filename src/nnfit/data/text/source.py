"""Text as a data source: its default recipes, baseline, export signature and fine-tuning."""

import torch
from msgspec.structs import replace

from nnfit import config
from nnfit.data.codes import CodeSource, appended, occurrences
from nnfit.data.dataset import Dataset
from nnfit.data.recipes import batch_for, clamp, epochs_for, usual_loss
from nnfit.data.sources import Features, Signature, Translation, Wishes
from nnfit.data.text import loading
from nnfit.data.text.loading import TextEncoder
from nnfit.recipe import Architecture, Loss, Optimizer, Recipe
from nnfit.spec import Tokens


class TextSource(CodeSource):
    encoder = TextEncoder

    def load(self, options: config.Data) -> Dataset:
        return loading.load(options)

    def recipes(self, dataset: Dataset, wishes: Wishes) -> list[Recipe]:
        return [for_text(wishes.model or "cnn", len(dataset.rows), usual_loss(dataset.spec))]

    def features(self, inputs: Tokens) -> Features:
        return lambda ids: occurrences(ids, inputs.vocabulary), inputs.vocabulary

    def signature(self, encoder: TextEncoder) -> Signature:
        text = "int64 (batch, length): token codes, padded on the right with 0"
        return Signature(torch.ones(3, 7, dtype=torch.int64), text, ("batch", "length"))

    def translation(self, dataset: Dataset, new: TextEncoder, old: TextEncoder) -> Translation:
        tokens, places = appended(new.tokens, old.tokens)
        note = (
            f"{len(tokens) - len(old.tokens):,} words join the earlier run's {len(old.tokens):,}."
        )
        return Translation(replace(new, tokens=tokens), places.__getitem__, [note])


def for_text(model: str, rows: int, loss: Loss) -> Recipe:
    recurrent = model in ("rnn", "lstm", "gru")
    # Every step updates every word's embedding, so a larger set takes larger batches.
    batch_size = batch_for(rows, clamp(rows // 750, 64, 256))
    return Recipe(
        Architecture(
            model,
            width=64 if recurrent else 128,
            activation="identity" if recurrent else "relu",  # a cell has its own
            dropout=0.3,
            embedding=64,
        ),
        Optimizer("adamw", lr=0.005 if recurrent else 0.01, weight_decay=0.1),
        loss,
        schedule="one_cycle",
        max_epochs=epochs_for(rows, batch_size, 8, least_steps=200, most_steps=5_000),
        batch_size=batch_size,
        gradient_clip_val=1.0 if recurrent else None,
        # Averaging helps most where rows are few, which is also where it is cheap.
        replicas=clamp(30_000 // rows, 1, 5) if model == "cnn" else 1,
    )
