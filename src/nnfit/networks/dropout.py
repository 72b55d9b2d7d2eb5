"""Dropout for networks so light that drawing its mask is a fifth of their step on a CPU."""

import math

import torch
from torch import Tensor, nn

LEVELS = 2**16


class QuickDropout(nn.Dropout):
    """Cuts four 16-bit numbers from each random draw, and so rounds `p` down to 1 / 65,536."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        draws = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
        levels = draws.view(torch.int16)[: x.numel()].view(x.shape).float()
        dropped = int(self.p * LEVELS)
        mask = levels.ge_(dropped - LEVELS // 2).mul_(LEVELS / (LEVELS - dropped))
        return x * mask.to(x.dtype)
