"""What recurrent layers need in order to export with the length of the text left open."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.export import _patches

OPEN = 100.0  # a gate's bias, at which its sigmoid is 1, and at minus which it is 0


@contextmanager
def open_length() -> Iterator[None]:
    """By default the exporters unroll an LSTM or a GRU over the example's length."""
    with (
        _patches.register_lstm_while_loop_decomposition(),
        _patches.register_gru_while_loop_decomposition(),
    ):
        _forget_dispatch()
        try:
            yield
        finally:
            _forget_dispatch()


def replace_rnns_(model: nn.Module) -> None:
    """A plain RNN is always unrolled, so the GRU that computes the same takes its place."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.RNN) and layer.nonlinearity == "tanh" and layer.bias:
            model.set_submodule(name, _as_gru(layer))


def _as_gru(rnn: nn.RNN) -> nn.GRU:
    """With its reset gate open and its update gate shut, a GRU is tanh(W x + U h + b)."""
    gru = nn.GRU(
        rnn.input_size,
        rnn.hidden_size,
        rnn.num_layers,
        batch_first=rnn.batch_first,
        bidirectional=rnn.bidirectional,
        dtype=next(rnn.parameters()).dtype,
    )
    weights = {}
    for name, candidate in rnn.state_dict().items():
        reset = torch.full_like(candidate, OPEN if name.startswith("bias_ih") else 0)
        weights[name] = torch.cat([reset, -reset, candidate])
    gru.load_state_dict(weights)
    return gru.eval().requires_grad_(False)


def _forget_dispatch() -> None:
    """An operator goes on using whichever decomposition it was first traced with."""
    for operator in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
        operator._dispatch_cache.clear()
