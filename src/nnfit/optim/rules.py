"""torch.optim's optimizers, and the same updates as pure functions that can be stacked.

A pure rule has two halves. `coefficients` turns hyperparameters and the step count into plain
factors, for many steps and members at once and in float64. `update` is what is left for each step.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.recipe import Optimizer, OptimizerName

EPS = 1e-8


class Settings(NamedTuple):
    """Tensors that broadcast to (steps, K). `t` counts from 1."""

    t: Tensor
    lr: Tensor
    weight_decay: Tensor
    momentum: Tensor
    beta2: Tensor


class Rule(NamedTuple):
    slots: int  # running averages kept for each parameter
    coefficients: Callable[[Settings], Sequence[Tensor]]
    update: Callable[..., Sequence[Tensor]]  # (theta, grad, *slots, *coefficients) -> theta, *slots


def _sgd(
    theta: Tensor, grad: Tensor, velocity: Tensor, lr: Tensor, decay: Tensor, momentum: Tensor
) -> Sequence[Tensor]:
    velocity = momentum * velocity + (grad + decay * theta)
    return theta - lr * velocity, velocity


def _rmsprop(
    theta: Tensor, grad: Tensor, velocity: Tensor, square: Tensor, *factors: Tensor
) -> Sequence[Tensor]:
    lr, decay, momentum, square_rate = factors
    grad = grad + decay * theta
    square = square + square_rate * (grad * grad - square)
    velocity = momentum * velocity + grad / (square.sqrt() + EPS)
    return theta - lr * velocity, velocity, square


def _adam(
    theta: Tensor, grad: Tensor, mean: Tensor, square: Tensor, *factors: Tensor
) -> Sequence[Tensor]:
    decay, *rest = factors
    return _adaptive_step(theta, grad + decay * theta, mean, square, *rest)


def _adamw(
    theta: Tensor, grad: Tensor, mean: Tensor, square: Tensor, *factors: Tensor
) -> Sequence[Tensor]:
    decay, *rest = factors
    return _adaptive_step(theta - decay * theta, grad, mean, square, *rest)


def _adaptive_step(
    theta: Tensor, grad: Tensor, mean: Tensor, square: Tensor, *factors: Tensor
) -> Sequence[Tensor]:
    size, eps, mean_rate, square_rate = factors
    mean = mean + mean_rate * (grad - mean)
    square = square + square_rate * (grad * grad - square)
    return theta - size * mean / (square.sqrt() + eps), mean, square


def _adaptive_factors(s: Settings) -> Sequence[Tensor]:
    """Both bias corrections, folded into the step size and epsilon."""
    root = (1 - s.beta2**s.t).sqrt()
    return s.lr * root / (1 - s.momentum**s.t), EPS * root, 1 - s.momentum, 1 - s.beta2


RULES: dict[OptimizerName, Rule] = {
    "sgd": Rule(1, lambda s: (s.lr, s.weight_decay, s.momentum), _sgd),
    "rmsprop": Rule(2, lambda s: (s.lr, s.weight_decay, s.momentum, 1 - s.beta2), _rmsprop),
    "adam": Rule(2, lambda s: (s.weight_decay, *_adaptive_factors(s)), _adam),
    "adamw": Rule(2, lambda s: (s.lr * s.weight_decay, *_adaptive_factors(s)), _adamw),
}


def clipped(grad: Tensor, limit: Tensor) -> Tensor:
    """`clip_grad_norm_`, on each row of (K, P)."""
    return grad * (limit / ((grad * grad).sum(dim=1, keepdim=True).sqrt() + 1e-6)).clamp(max=1)


def torch_optimizer(parameters: Iterable[Tensor], o: Optimizer) -> torch.optim.Optimizer:
    """The reference that the rules above are tested against."""
    match o.name:
        case "sgd":
            return torch.optim.SGD(parameters, o.lr, o.momentum, weight_decay=o.weight_decay)
        case "rmsprop":
            return torch.optim.RMSprop(parameters, o.lr, o.beta2, EPS, o.weight_decay, o.momentum)
        case "adam" | "adamw":
            kind = torch.optim.Adam if o.name == "adam" else torch.optim.AdamW
            return kind(parameters, o.lr, (o.momentum, o.beta2), EPS, o.weight_decay, fused=True)
        case "lbfgs":
            return torch.optim.LBFGS(
                parameters, o.lr, history_size=10, line_search_fn="strong_wolfe"
            )
    raise AssertionError(f"{o.name} has no torch.optim counterpart")
