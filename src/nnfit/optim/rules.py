"""The updates of torch.optim's optimizers, as rules for a whole stack.

A rule has two halves. `coefficients` turns hyperparameters and the step count into plain
factors, for many steps and members at once and in float64. `update_` is what is left for each step.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.optim.optimizers import EPS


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
    update_: Callable[..., None]  # (theta, grad, *slots, *coefficients), on theta and the slots


def _sgd_(theta: Tensor, grad: Tensor, velocity: Tensor, *factors: Tensor) -> None:
    decay, step, momentum = factors
    velocity.mul_(momentum).add_(grad).addcmul_(decay, theta)
    theta.addcmul_(step, velocity)


def _rmsprop_(
    theta: Tensor, grad: Tensor, velocity: Tensor, square: Tensor, *factors: Tensor
) -> None:
    decay, step, momentum, square_rate = factors
    grad = torch.addcmul(grad, decay, theta)
    square.lerp_(grad * grad, square_rate)
    velocity.mul_(momentum).addcdiv_(grad, square.sqrt() + EPS)
    theta.addcmul_(step, velocity)


def _adam_(theta: Tensor, grad: Tensor, mean: Tensor, square: Tensor, *factors: Tensor) -> None:
    decay, *rest = factors
    _adaptive_step_(theta, torch.addcmul(grad, decay, theta), mean, square, *rest)


def _adamw_(theta: Tensor, grad: Tensor, mean: Tensor, square: Tensor, *factors: Tensor) -> None:
    shrink, *rest = factors
    _adaptive_step_(theta.mul_(shrink), grad, mean, square, *rest)


def _adaptive_step_(
    theta: Tensor, grad: Tensor, mean: Tensor, square: Tensor, *factors: Tensor
) -> None:
    step, eps, mean_rate, square_rate = factors
    mean.lerp_(grad, mean_rate)
    square.lerp_(grad * grad, square_rate)
    theta.addcdiv_(step * mean, square.sqrt() + eps)


def _adaptive_factors(s: Settings) -> Sequence[Tensor]:
    """Both bias corrections, folded into the step and epsilon."""
    root = (1 - s.beta2**s.t).sqrt()
    return -s.lr * root / (1 - s.momentum**s.t), EPS * root, 1 - s.momentum, 1 - s.beta2


RULES: dict[str, Rule] = {
    "sgd": Rule(1, lambda s: (s.weight_decay, -s.lr, s.momentum), _sgd_),
    "rmsprop": Rule(2, lambda s: (s.weight_decay, -s.lr, s.momentum, 1 - s.beta2), _rmsprop_),
    "adam": Rule(2, lambda s: (s.weight_decay, *_adaptive_factors(s)), _adam_),
    "adamw": Rule(2, lambda s: (1 - s.lr * s.weight_decay, *_adaptive_factors(s)), _adamw_),
}


def clipped(grad: Tensor, limit: Tensor) -> Tensor:
    """`clip_grad_norm_`, on each row of (..., P)."""
    return grad * (limit / ((grad * grad).sum(dim=-1, keepdim=True).sqrt() + 1e-6)).clamp(max=1)
