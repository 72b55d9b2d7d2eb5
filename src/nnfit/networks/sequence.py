"""Networks for text: (B, T) token ids, padded on the right with 0 -> (B, out_features).

Padding never reaches a prediction. Masks see to that, because packed sequences do not export.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnfit.networks.dropout import QuickDropout
from nnfit.networks.layers import activation, dense_norm
from nnfit.recipe import Architecture, Pool
from nnfit.spec import Spec, Tokens


class TextNetwork(nn.Module):
    """Embeds the tokens, passes them through a block per width, and pools over the text."""

    def __init__(
        self, spec: Spec, design: Architecture, block: Callable[..., ConvBlock | RecurrentBlock]
    ) -> None:
        super().__init__()
        assert isinstance(spec.inputs, Tokens)
        self.embedding = nn.Embedding(spec.inputs.vocabulary, design.embedding)
        # A rare word gets few updates, so PyTorch's N(0, 1) start would stay in it as noise.
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.blocks = nn.ModuleList()
        features = design.embedding
        for width in design.widths:
            self.blocks.append(layer := block(features, width, design))
            features = layer.out_features
        self.pool = TextPool(design.pool)
        # After pooling, where batch statistics hold no padding.
        self.norm = nn.Identity() if design.norm == "none" else dense_norm(design.norm, features)
        self.dropout = QuickDropout(design.dropout)
        self.output_linear = nn.Linear(features, spec.out_features)

    def forward(self, tokens: Tensor) -> Tensor:
        # An empty text counts as its first pad, so that there is always something to pool.
        lengths = (tokens != 0).sum(dim=1, keepdim=True).clamp(min=1)  # (B, 1)
        if not (self.training or torch.compiler.is_exporting()):
            tokens = tokens[:, : int(lengths.max())]  # rows to score are padded as the whole set is
        present = torch.arange(tokens.shape[1], device=tokens.device) < lengths  # (B, T)
        x = self.embedding(tokens)  # (B, T, D)
        for block in self.blocks:
            x = block(x, present)
        return self.output_linear(self.dropout(self.norm(self.pool(x, present))))


class TextCNN(TextNetwork):
    def __init__(self, spec: Spec, design: Architecture) -> None:
        super().__init__(spec, design, ConvBlock)


class RNN(TextNetwork):
    cell: type[nn.RNNBase] = nn.RNN

    def __init__(self, spec: Spec, design: Architecture) -> None:
        super().__init__(spec, design, partial(RecurrentBlock, self.cell))


class LSTM(RNN):
    cell = nn.LSTM


class GRU(RNN):
    cell = nn.GRU


class ConvBlock(nn.Module):
    """A convolution over each token and its two neighbours: (B, T, D) -> (B, T, width)."""

    def __init__(self, in_features: int, width: int, design: Architecture) -> None:
        super().__init__()
        self.out_features = width
        self.dropout = QuickDropout(design.dropout)
        self.conv = nn.Conv2d(in_features, width, kernel_size=(1, 3), padding=(0, 1))
        self.activation = activation(design.activation)

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        # Zeroed padding looks the same as the convolution's own border.
        x = self.dropout(x) * present[..., None]
        return self.activation(self.conv(as_image(x))).squeeze(2).mT


class RecurrentBlock(nn.Module):
    """One recurrent layer: (B, T, D) -> (B, T, width), or 2 * width if bidirectional."""

    def __init__(
        self, cell: Callable[..., nn.Module], in_features: int, width: int, design: Architecture
    ) -> None:
        super().__init__()
        self.out_features = 2 * width if design.bidirectional else width
        self.dropout = QuickDropout(design.dropout)
        self.forwards = cell(in_features, width, batch_first=True)
        # PyTorch's own reverse direction would read the padding before the text.
        self.backwards = (
            cell(in_features, width, batch_first=True) if design.bidirectional else None
        )
        self.activation = activation(design.activation)

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        x = self.dropout(x)
        states, _ = self.forwards(x)
        if self.backwards is not None:
            reversed_states, _ = self.backwards(reverse(x, present))
            states = torch.cat([states, reverse(reversed_states, present)], dim=2)
        return self.activation(states.mT).mT  # hooks look for the units on the second axis


class TextPool(nn.Module):
    """One value per feature from the tokens that are present: (B, T, D) -> (B, D)."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        present = present[..., None]
        if self.pool == "average":
            return (x * present).sum(dim=1) / present.sum(dim=1)
        scores = x + torch.where(present, 0.0, -torch.inf)
        if self.pool == "adaptive":
            return (x * scores.softmax(dim=1)).sum(dim=1)
        if torch.compiler.is_exporting():
            return scores.amax(dim=1)  # the same, but slower; the pool below would fix T
        return F.adaptive_max_pool2d(as_image(scores), 1).flatten(1)


def as_image(x: Tensor) -> Tensor:
    """(B, T, D) -> (B, D, 1, T), channels last: the CPU's fastest kernels, with no copy."""
    return x[:, None].permute(0, 3, 1, 2)


def reverse(x: Tensor, present: Tensor) -> Tensor:
    """Each text back to front, with its padding still on the right: (B, T, D) -> (B, T, D)."""
    steps = torch.arange(x.shape[1], device=x.device)
    order = torch.where(present, present.sum(dim=1, keepdim=True) - 1 - steps, steps)  # (B, T)
    # `expand_as(x)` would fix T in ONNX, which records a recurrent layer's output at one length.
    return x.gather(1, order[..., None].expand(-1, -1, x.shape[2]))
