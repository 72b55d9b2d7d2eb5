"""The scaler for inputs that index an embedding: words, users and items."""

import torch
from torch import Tensor

from nnfit.data.dataset import Scaler, Store


class CodeScaler(Scaler):
    """Turns codes that the fitted rows lack into `unknown`, since their embeddings never train.

    Training also hides a code seen n times with probability rarity / (rarity + n), as in
    Kiperwasser and Goldberg (2016). That is how the network learns what to do with an unknown one.
    """

    counts: Tensor

    def __init__(self, codes: int, unknown: int, rarity: float) -> None:
        super().__init__()
        self.unknown, self.rarity = unknown, rarity
        self.register_buffer("counts", torch.zeros(codes))

    def fit(self, inputs: Store, rows: Tensor) -> None:
        self.counts.copy_(inputs[rows].flatten().bincount(minlength=len(self.counts)))

    def forward(self, x: Tensor) -> Tensor:
        counts = self.counts[x]
        kept = counts > 0
        if self.training:
            kept &= torch.rand_like(counts) < counts / (counts + self.rarity)
        # 0 is padding, or unknown already.
        return torch.where(kept | (x == 0), x, self.unknown)

    def known(self, x: Tensor) -> Tensor:
        return (x > self.unknown) & (self.counts[x] > 0)
