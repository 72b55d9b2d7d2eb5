"""A network for ratings: (B, 2) user and item codes -> (B, out_features)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from nnfit.networks.dropout import QuickDropout
from nnfit.networks.layers import hidden_layers
from nnfit.recipe import Architecture
from nnfit.spec import Pairs, Spec


class Recommender(nn.Module):
    """Global, user and item biases, plus the dot product of two embeddings and an MLP on both."""

    def __init__(self, spec: Spec, design: Architecture) -> None:
        super().__init__()
        assert isinstance(spec.inputs, Pairs)
        self.user_embedding = table(spec.inputs.users, design.embedding, std=0.01)
        self.item_embedding = table(spec.inputs.items, design.embedding, std=0.01)
        self.user_bias = table(spec.inputs.users, 1, std=0.0)
        self.item_bias = table(spec.inputs.items, 1, std=0.0)
        self.global_bias = nn.Parameter(torch.zeros(1))
        self.mlp = nn.Sequential()
        for name, layer in hidden_layers(2 * design.embedding, design).items():
            is_dropout = isinstance(layer, nn.Dropout)
            self.mlp.add_module(name, QuickDropout(design.dropout) if is_dropout else layer)
        self.output_linear = nn.Linear(design.widths[-1], spec.out_features)

    def forward(self, pairs: Tensor) -> Tensor:
        users, items = pairs.unbind(dim=1)
        user, item = self.user_embedding(users), self.item_embedding(items)  # (B, D)
        biases = self.global_bias + self.user_bias(users) + self.item_bias(items)  # (B, 1)
        match = (user * item).sum(dim=1, keepdim=True)
        return biases + match + self.output_linear(self.mlp(torch.cat([user, item], dim=1)))

    def against(self, items: Tensor) -> Callable[[Tensor], Tensor]:
        """`forward` for every pair of some users and these items: (users,) -> (users, items).

        The first layer's work on an item is done once, not for each user.
        """
        first, *rest = [*self.mlp, self.output_linear]
        assert isinstance(first, nn.Linear)
        on_user, on_item = first.weight.chunk(2, dim=1)
        item, item_bias = self.item_embedding(items), self.global_bias + self.item_bias(items).T
        from_item, head = linear(item, on_item, first.bias), nn.Sequential(*rest)

        def scores(users: Tensor) -> Tensor:
            user = self.user_embedding(users)
            hidden = linear(user, on_user)[:, None] + from_item  # (users, items, width)
            bent = head(hidden.flatten(0, 1)).view(len(users), len(items))
            return torch.addmm(bent + item_bias + self.user_bias(users), user, item.T)

        return scores


class Lookup(nn.Embedding):
    """The same rows as `nn.Embedding` gives for (B,) codes, with a faster backward pass."""

    def forward(self, codes: Tensor) -> Tensor:
        return self.weight.index_select(0, codes)


def table(codes: int, features: int, std: float) -> nn.Embedding:
    """A row per code. The unknown code's row starts at zero, which leaves only what is known."""
    weight = std * torch.randn(codes, features)
    weight[0] = 0
    return Lookup.from_pretrained(weight, freeze=False)
