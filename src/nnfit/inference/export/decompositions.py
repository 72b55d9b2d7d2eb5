"""PyTorch's core operators that `arithmetic` has no term for, each written with those it has.

PyTorch itself reduces every other operator to its core ones, so a new layer needs nothing here.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

aten = torch.ops.aten
Axes = list[int] | None


def decompositions() -> dict[Any, Callable]:
    table = dict(torch.export.default_decompositions().items())
    for operator, function in _SIMPLER.items():
        table |= {getattr(operator, overload): function for overload in operator.overloads()}
    return table


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return x / 2 * (1 + (x / math.sqrt(2)).erf())


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return torch.where(x > 0, x, (x * input_scale).expm1() * alpha) * scale


def _log_softmax(x: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _softmax(x: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    odds = (x - x.amax(dim, keepdim=True)).exp()
    return odds / odds.sum(dim, keepdim=True)


def _mean(x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // total.numel())


def _var(x: Tensor, dim: Axes = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    total = (x - x.mean(dim, keepdim=True)).square().sum(dim, keepdim)
    return total / (x.numel() // total.numel() - (1 if correction is None else correction))


def _norm(x: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False, **_: Any) -> Tensor:
    if not 0 < ord < math.inf:
        return NotImplemented
    return (x.abs() ** ord).sum(dim, keepdim) ** (1 / ord)


def _any(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return x.bool().double().sum(dim, keepdim) > 0


def _argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first position of the greatest value."""
    x = x.flatten() if dim is None else x.movedim(dim, -1)
    places = torch.arange(x.shape[-1]).where(x == x.amax(-1, keepdim=True), x.shape[-1] - 1)
    return places.amin(-1).unsqueeze(dim or 0) if keepdim else places.amin(-1)


def _max(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return x.amax() if dim is None else (x.amax(dim, keepdim), x.argmax(dim, keepdim))


def _min(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return x.amin() if dim is None else (x.amin(dim, keepdim), x.argmin(dim, keepdim))


def _cumsum(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    upto = torch.ones(x.shape[dim], x.shape[dim], dtype=torch.float64).triu()
    sums = (x.movedim(dim, -1).double() @ upto).movedim(-1, dim)
    return sums.to(dtype or (x.dtype if x.is_floating_point() else torch.long))


def _searchsorted(edges: Tensor, x: Tensor, right: bool = False, **more: Any) -> Tensor:
    edges, x = edges if edges.dim() == 1 else edges[..., None, :], x[..., None]
    return (~(x < edges if right or more.get("side") == "right" else x <= edges)).sum(-1)


def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    grid = list(torch.meshgrid(*map(torch.arange, index.shape), indexing="ij"))
    grid[dim] = index
    return x[tuple(grid)]


def _normalized(x: Tensor, axes: Axes, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    mean = x.mean(axes, keepdim=True)
    scale = (x.var(axes, correction=0, keepdim=True) + eps).rsqrt()
    return (x - mean) * scale, mean, scale


def _scaled(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    normal, mean, scale = _normalized(x, list(range(-len(shape), 0)), eps)
    return _scaled(normal, weight, bias), mean, scale


def _group_norm(x: Tensor, weight: Any, bias: Any, *more: Any) -> Any:
    *_, groups, eps = more
    normal, mean, scale = _normalized(x.reshape(len(x), groups, -1), [2], eps)
    channels_last = normal.view(x.shape).movedim(1, -1)
    return _scaled(channels_last, weight, bias).movedim(-1, 1), mean[..., 0], scale[..., 0]


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, *more: Any) -> Any:
    training, _, eps = more
    if training:
        return NotImplemented
    normal = (x.movedim(1, -1) - mean) / (var + eps).sqrt()
    return _scaled(normal, weight, bias).movedim(-1, 1), x.new_empty(0), x.new_empty(0)


def _convolution(x: Tensor, weight: Tensor, bias: Any, *more: Any) -> Tensor:
    """Along one axis, as on a spectrum: (B, C, T) -> (B, units, steps)."""
    stride, padding, dilation, transposed, _, groups = more
    if weight.dim() != 3 or transposed:
        return NotImplemented
    span = dilation[0] * (weight.shape[2] - 1) + 1
    windows = F.pad(x, [padding[0]] * 2).unfold(2, span, stride[0])[..., :: dilation[0]]
    kernels = weight.unflatten(0, (groups, -1))
    sums = torch.einsum("bgctk,guck->bgut", windows.unflatten(1, (groups, -1)), kernels)
    return _scaled(sums.flatten(1, 2).mT, None, bias).mT


_SIMPLER: dict[Any, Callable] = {
    aten._log_softmax: _log_softmax,
    aten._softmax: _softmax,
    aten.addmm: lambda bias, a, b, beta=1, alpha=1: a.mm(b) * alpha + bias * beta,
    aten.amin: lambda x, dim=(), keepdim=False: -(-x).amax(dim, keepdim),
    aten.any: _any,
    aten.argmax: _argmax,
    aten.argmin: lambda x, dim=None, keepdim=False: (-x).argmax(dim, keepdim),
    aten.bucketize: lambda x, edges, **more: _searchsorted(edges, x, **more),
    aten.ceil: lambda x: -(-x).floor(),
    aten.convolution: _convolution,
    aten.cosh: lambda x: (x.exp() + (-x).exp()) / 2,
    aten.cumsum: _cumsum,
    aten.elu: _elu,
    aten.embedding: lambda weight, index, *_: weight[index],
    aten.gather: _gather,
    aten.gelu: _gelu,
    aten.hardtanh: lambda x, low=-1, high=1: x.clamp(low, high),
    aten.index_select: lambda x, dim, index: x[(slice(None),) * (dim % x.dim()) + (index,)],
    aten.leaky_relu: lambda x, slope=0.01: torch.where(x > 0, x, x * slope),
    aten.linalg_vector_norm: _norm,
    aten.log2: lambda x: x.log() / math.log(2),
    aten.log10: lambda x: x.log() / math.log(10),
    aten.max: _max,
    aten.mean: _mean,
    aten.min: _min,
    aten.mm: lambda a, b: a[None].bmm(b[None])[0],
    aten.native_batch_norm: _batch_norm,
    aten.native_group_norm: _group_norm,
    aten.native_layer_norm: _layer_norm,
    aten.relu: lambda x: x.clamp(min=0),
    aten.remainder: lambda a, b: a - (a / b).floor() * b,
    aten.rsqrt: lambda x: 1 / x.sqrt(),
    aten.searchsorted: _searchsorted,
    aten.sigmoid: lambda x: 1 / (1 + (-x).exp()),
    aten.sign: lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    aten.silu: lambda x: x / (1 + (-x).exp()),
    aten.sinh: lambda x: (x.expm1() - (-x).expm1()) / 2,
    aten.tan: lambda x: x.sin() / x.cos(),
    aten.var: _var,
}
