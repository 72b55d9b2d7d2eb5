"""What the sources' default recipes share: batches and epochs from the number of rows."""

import math

from nnfit.recipe import Loss
from nnfit.spec import Spec


def usual_loss(spec: Spec) -> Loss:
    return Loss("cross_entropy" if spec.targets[0].classes else "mse")


def batch_for(rows: int, usual: int) -> int:
    """The usual batch size, or a smaller one that gives a small set four steps an epoch."""
    return clamp(rows // 4, 4, usual)


def epochs_for(rows: int, batch_size: int, usual: int, least_steps: int, most_steps: int) -> int:
    """The usual epochs, more to give a small set enough steps, or fewer on a large one."""
    steps = math.ceil(rows / batch_size)
    return clamp(clamp(usual, math.ceil(least_steps / steps), most_steps // steps), 3, 100)


def clamp(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))
