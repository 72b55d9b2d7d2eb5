"""What inputs that index an embedding have in common: words, users and items."""

import torch
from torch import Tensor

from nnfit.data.dataset import Scaler, Store
from nnfit.data.sources import Source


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


class CodeSource(Source):
    def inherit_(self, earlier: Scaler, scaler: Scaler) -> None:
        for name, old in earlier.named_modules():
            if isinstance(old, CodeScaler):
                scaler.get_submodule(name).get_buffer("counts")[: len(old.counts)] += old.counts


def occurrences(ids: Tensor, count: int) -> Tensor:
    """How often each row has each code but 0: (B, T) -> sparse (B, count) float64."""
    rows, places = ids.nonzero().T
    cells = torch.stack([rows, ids[rows, places].long()])
    ones = torch.ones(len(rows), dtype=torch.float64)
    return torch.sparse_coo_tensor(cells, ones, (len(ids), count), check_invariants=False)


def appended(new: tuple, old: tuple) -> tuple[tuple, Tensor]:
    """The old names followed by those that they lack, and where each new name lies among them."""
    places = {name: place for place, name in enumerate(dict.fromkeys((*old, *new)))}
    return tuple(places), torch.tensor([places[name] for name in new])
