"""A network as a pure function of one flat vector, which `torch.func.vmap` can then stack."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call


class KeyedDropout(nn.Module):
    """Dropout whose mask is a hash of `key`, so that a member's noise owes nothing to its stack."""

    key: Tensor

    def __init__(self, p: float, salt: int) -> None:
        super().__init__()
        self.p, self.salt = p, salt
        self.register_buffer("key", torch.tensor(1, dtype=torch.int32), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        # Multiply-shift hashing: the product of two odd numbers wraps to a uniform 32-bit one.
        odd = np.random.default_rng(self.salt).integers(-(2**31), 2**31, x.shape, np.int32) | 1
        uniform = torch.from_numpy(odd).to(x.device) * self.key
        return x * (uniform >= int((self.p - 0.5) * 2**32)) * (1 / (1 - self.p))


class _Penalty(nn.Module):
    """A network's `penalty` as a forward pass, which is all that `functional_call` can call."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network: Any = network

    def forward(self) -> Tensor:
        return self.network.penalty()


class FlatNetwork:
    """Its methods take one member's parameters by name, with any buffers of its own among them."""

    def __init__(self, network: nn.Module, bf16: bool = False) -> None:
        self.network = network
        self.shapes = {name: parameter.shape for name, parameter in network.named_parameters()}
        self.keys: list[str] = []
        for name, layer in list(network.named_modules()):
            if isinstance(layer, nn.Dropout):
                network.set_submodule(name, KeyedDropout(layer.p, salt=len(self.keys)))
                self.keys.append(f"{name}.key")
            elif bf16 and type(layer) is nn.Linear and layer.weight.dtype == torch.float32:
                layer.forward = partial(_bf16_linear, layer)  # type: ignore[method-assign]

    def named(self, theta: Tensor) -> dict[str, Tensor]:
        """Views of `theta` by parameter name: (..., P) -> (..., *shape) each."""
        pieces = theta.split([shape.numel() for shape in self.shapes.values()], dim=-1)
        return {
            name: piece.unflatten(-1, shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    def __call__(self, named: dict[str, Tensor], x: Tensor, key: Tensor | None = None) -> Tensor:
        """One member's outputs. With a `key` it is training, and dropout is on."""
        if self.keys:
            self.network.train(key is not None)
        keys = {} if key is None else dict.fromkeys(self.keys, key)
        return functional_call(self.network, named | keys, x, tie_weights=False)

    def penalized(self, loss: Tensor, named: dict[str, Tensor]) -> Tensor:
        """`loss`, plus the network's penalty if it has one."""
        if not hasattr(self.network, "penalty"):
            return loss
        own = {f"network.{name}": values for name, values in named.items()}
        return loss + functional_call(_Penalty(self.network), own, (), tie_weights=False)


def _bf16_linear(layer: nn.Linear, x: Tensor) -> Tensor:
    """Only the product is rounded. Under `vmap`, autocast breaks layer norm's backward pass."""
    product = (x.bfloat16() @ layer.weight.bfloat16().T).to(x.dtype)
    return product if layer.bias is None else product + layer.bias
