"""Default recipes for images, text and ratings, from the number of rows and the input's size."""

import math

from nnfit.recipe import Architecture, Loss, ModelName, Optimizer, Recipe
from nnfit.spec import Images, Inputs, Pairs, Spec, Tokens

DEFAULT_MODELS: dict[type, ModelName] = {Images: "deep_cnn", Tokens: "cnn", Pairs: "recommender"}


def default_model(inputs: Inputs) -> ModelName:
    return DEFAULT_MODELS[type(inputs)]


def preset(model: ModelName, spec: Spec, rows: int) -> Recipe:
    """How to train `model` on `rows` training rows."""
    loss = Loss("cross_entropy" if spec.targets[0].classes else "mse")
    match spec.inputs:
        case Images() if model in ("linear", "mlp", "residual", "branched"):
            return for_flat_pixels(model, spec.inputs, rows, loss)
        case Images():
            return for_images(model, spec.inputs, rows, loss)
        case Tokens():
            return for_text(model, rows, loss)
    assert isinstance(spec.inputs, Pairs)
    return for_ratings(model, rows, loss)


def for_images(model: ModelName, images: Images, rows: int, loss: Loss) -> Recipe:
    # Blocks halve the maps down to about 4x4. Larger images have more blocks, so they can start
    # narrower, where a channel costs most.
    depth = clamp(round(math.log2(images.width / 4)), 2, 6)
    width = clamp(128 >> (depth - 1), 16, 32)
    if model == "inception":
        width //= 2  # each of its two paths
    batch_size = batch_for(rows, 32)
    usual = 30 if model == default_model(images) else 15
    return Recipe(
        Architecture(model, width, depth, "relu", norm="batch"),
        Optimizer("adamw", lr=0.004, weight_decay=0.2),
        loss,
        schedule="one_cycle",
        max_epochs=epochs_for(rows, batch_size, usual, least_steps=500, most_steps=15_000),
        batch_size=batch_size,
    )


def for_flat_pixels(model: ModelName, images: Images, rows: int, loss: Loss) -> Recipe:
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


def for_text(model: ModelName, rows: int, loss: Loss) -> Recipe:
    recurrent = model in ("rnn", "lstm", "gru")
    batch_size = batch_for(rows, 64)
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


def for_ratings(model: ModelName, rows: int, loss: Loss) -> Recipe:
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


def batch_for(rows: int, usual: int) -> int:
    """The usual batch size, or a smaller one that gives a small set four steps an epoch."""
    return clamp(rows // 4, 4, usual)


def epochs_for(rows: int, batch_size: int, usual: int, least_steps: int, most_steps: int) -> int:
    """The usual epochs, more to give a small set enough steps, or fewer on a large one."""
    steps = math.ceil(rows / batch_size)
    return clamp(clamp(usual, math.ceil(least_steps / steps), most_steps // steps), 3, 100)


def clamp(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))
