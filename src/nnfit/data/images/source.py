"""Images as a data source: their default recipes, baseline, export signature and fine-tuning."""

import math
from functools import partial

import torch
from msgspec.structs import astuple, replace
from torch.nn import functional as F

from nnfit import config
from nnfit.choices import NETWORKS
from nnfit.data.dataset import Dataset
from nnfit.data.images import loading
from nnfit.data.images.loading import ImageEncoder, ImageScaler
from nnfit.data.images.pixels import with_channels
from nnfit.data.recipes import batch_for, clamp, epochs_for, usual_loss
from nnfit.data.sources import Features, Signature, Source, Translation, Wishes
from nnfit.recipe import Architecture, Loss, Optimizer, Recipe
from nnfit.spec import Images, Tabular

DEFAULT_MODEL = "deep_cnn"
THUMBNAIL = 8  # the side of the images that the baseline sees


class ImageSource(Source):
    encoder = ImageEncoder

    def load(self, options: config.Data) -> Dataset:
        return loading.load(options)

    def recipes(self, dataset: Dataset, wishes: Wishes) -> list[Recipe]:
        model, images = wishes.model or DEFAULT_MODEL, dataset.encoder.inputs
        assert isinstance(images, Images)
        preset = for_flat_pixels if model in NETWORKS[Tabular] else for_images
        return [preset(model, images, len(dataset.rows), usual_loss(dataset.spec))]

    def features(self, inputs: Images) -> Features:
        count = inputs.channels * THUMBNAIL**2
        return lambda x: F.adaptive_avg_pool2d(x, THUMBNAIL).flatten(1).double(), count

    def signature(self, encoder: ImageEncoder) -> Signature:
        shape = astuple(encoder.inputs)
        text = f"uint8 (batch, {', '.join(map(str, shape))}): pixels"
        return Signature(torch.zeros(3, *shape, dtype=torch.uint8), text)

    def continued(self, options: config.Data, earlier: ImageEncoder) -> config.Data:
        return replace(options, size=options.size or earlier.inputs.width)

    def translation(self, dataset: Dataset, new: ImageEncoder, old: ImageEncoder) -> Translation:
        kind = "grey" if old.channels == 1 else "colour"
        notes = [f"They are turned {kind}, as the earlier run's were."] * (
            new.channels != old.channels
        )
        encoder = replace(new, channels=old.channels)
        return Translation(encoder, partial(with_channels, channels=old.channels), notes)

    def inherit_(self, earlier: ImageScaler, scaler: ImageScaler) -> None:
        scaler.mean, scaler.std = earlier.mean, earlier.std
        scaler.low, scaler.high = scaler.low.minimum(earlier.low), scaler.high.maximum(earlier.high)


def for_images(model: str, images: Images, rows: int, loss: Loss) -> Recipe:
    # Blocks halve the maps down to about 4x4. Larger images have more blocks, so they can start
    # narrower, where a channel costs most.
    depth = clamp(round(math.log2(images.width / 4)), 2, 6)
    width = clamp(128 >> (depth - 1), 16, 32)
    if model == "inception":
        width //= 2  # each of its two paths
    batch_size = batch_for(rows, 32)
    usual = 30 if model == DEFAULT_MODEL else 15
    return Recipe(
        Architecture(model, width, depth, "relu", norm="batch"),
        Optimizer("adamw", lr=0.004, weight_decay=0.2),
        loss,
        schedule="one_cycle",
        max_epochs=epochs_for(rows, batch_size, usual, least_steps=500, most_steps=15_000),
        batch_size=batch_size,
    )


def for_flat_pixels(model: str, images: Images, rows: int, loss: Loss) -> Recipe:
    # Adam moves every weight alike and neighbouring pixels agree, so a step grows with their count.
    lr = min(0.003, 3 / (images.channels * images.height * images.width))
    batch_size = batch_for(rows, 64)
    return Recipe(
        Architecture(model, 256, 2, "relu", norm="layer"),
        Optimizer("adamw", lr=lr, weight_decay=0.1),
        loss,
        schedule="one_cycle",
        max_epochs=epochs_for(rows, batch_size, 20, least_steps=500, most_steps=15_000),
        batch_size=batch_size,
    )
