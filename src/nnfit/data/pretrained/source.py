"""What a run with a pretrained backbone takes from its kind of data: recipes, and signatures."""

import math

from nnfit.data.dataset import Dataset, Scaler
from nnfit.data.pretrained.encoder import BackboneEncoder
from nnfit.data.recipes import batch_for, clamp, usual_loss
from nnfit.data.sources import Signature, Source, Wishes
from nnfit.recipe import Architecture, Loss, Optimizer, Recipe

# The head is linear. Its width and activation apply once it is given a depth.
HEAD = Architecture("pretrained", width=256, depth=0, activation="relu")


class BackboneSource(Source):
    """It loads nothing itself: `pipeline.backbones` encodes another source's rows again."""

    encoder = BackboneEncoder

    def recipes(self, dataset: Dataset, wishes: Wishes) -> list[Recipe]:
        encoder, rows, loss = dataset.encoder, len(dataset.rows), usual_loss(dataset.spec)
        assert isinstance(encoder, BackboneEncoder)
        return [for_tuning(rows, loss) if encoder.tuning else for_head(rows, encoder.width, loss)]

    def signature(self, encoder: BackboneEncoder) -> Signature:
        return encoder.preparation.signature()

    def inherit_(self, earlier: Scaler, scaler: Scaler) -> None:
        scaler.load_state_dict(earlier.state_dict())


def for_head(rows: int, width: int, loss: Loss) -> Recipe:
    batch_size = min(rows, 128)
    steps = math.ceil(rows / batch_size)
    return Recipe(
        HEAD,
        # Adam moves every weight alike, so a step grows with their count.
        Optimizer("adamw", lr=round(1 / width, 5), weight_decay=0.01),
        loss,
        schedule="one_cycle",
        max_epochs=max(math.ceil(100 / steps), 5),
        batch_size=batch_size,
    )


def for_tuning(rows: int, loss: Loss) -> Recipe:
    batch_size = batch_for(rows, 16 if rows < 1_000 else 32)
    steps = math.ceil(rows / batch_size)
    return Recipe(
        HEAD,
        Optimizer("adamw", lr=0.002, weight_decay=0.01),
        loss,
        schedule="one_cycle",
        max_epochs=clamp(clamp(3, math.ceil(100 / steps), 3_000 // steps), 1, 20),
        batch_size=batch_size,
        gradient_clip_val=1.0,
    )
