"""Whether shifting or mirroring an image would change its target."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nnfit.spec import Target

CHANCE = 4  # standard errors


def asymmetry(pixels: Tensor) -> Tensor:
    """What mirroring changes in brightness, edges and slant, on a grid: first between left and
    right, and then between top and bottom. (B, C, H, W) -> (B, 2, D)."""
    grey = pixels.float().mean(dim=1, keepdim=True)
    down, across = torch.gradient(grey, dim=(2, 3))
    maps = torch.cat([grey, down.abs(), across.abs(), down * across], dim=1)
    grids = [F.adaptive_avg_pool2d(maps, cells) for cells in (1, 4)]
    # A mirrored image has the mirrored grids, with the opposite slant.
    signs = torch.tensor([1, 1, 1, -1]).view(4, 1, 1)
    changes = ([(g - signs * g.flip(axis)).flatten(1) for g in grids] for axis in (3, 2))
    return torch.stack([torch.cat(each, dim=1) for each in changes], dim=1)


def safe_augmentation(
    asymmetries: Tensor, targets: tuple[Target, ...], answers: Tensor
) -> tuple[bool, bool, list[str]]:
    """Whether to augment at all, whether to mirror, and a note if not."""
    mirror = True
    for target, actual in zip(targets, answers.T, strict=True):
        if target.classes:
            mirror &= not tells_classes_apart(asymmetries[:, 0], actual)
        elif follows(asymmetries.flatten(1), actual):
            note = f"{target.name} goes with where things lie, so training moves no image."
            return False, False, [note]
    note = "Left and right tell the classes apart, so training mirrors no image."
    return True, mirror, [] if mirror else [note]


def tells_classes_apart(asymmetries: Tensor, labels: Tensor) -> bool:
    """Whether some class leans one way, as letters and arrows do: (N, D), (N,)."""
    for label in labels.unique():
        members = asymmetries[labels == label]
        spread, lean = torch.std_mean(members, dim=0, correction=0)
        # Half a standard deviation, beyond chance and rounding.
        if (lean.abs() > (0.5 + CHANCE / len(members) ** 0.5) * spread + 0.01).any():
            return True
    return False


def follows(asymmetries: Tensor, values: Tensor) -> bool:
    """Whether a quantity goes with some asymmetry, as a position or an angle does: (N, D), (N,)."""
    spread, lean = torch.std_mean(asymmetries.double(), dim=0, correction=0)
    scores = (values - values.mean()) / values.std(correction=0)
    correlations = scores @ ((asymmetries - lean) / (spread + 0.01)) / len(values)
    return bool(correlations.abs().max().atanh() > 0.1 + CHANCE / max(len(values) - 3, 1) ** 0.5)
