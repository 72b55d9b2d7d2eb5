"""Levenberg-Marquardt on K independent problems, with weight decay tuned by the evidence.

Each member lowers energy + decay * |theta|^2 / 2 by damped Gauss-Newton steps. Every few steps its
decay is re-estimated from how many parameters the data determines (MacKay 1992), which needs no
held-out rows.
"""

from collections.abc import Callable

import torch
from torch import Tensor

ATTEMPTS = 8  # at a step, each with more damping than the last
TUNE_EVERY = 5
TUNE_FROM = 10  # before this the fit is so poor that the evidence would flatten the network


class LevenbergMarquardt:
    """`energy` maps theta (K, P) to (K,); `expand` to its curvature (K, P, P) and gradient (K, P).

    `observations` (K,) counts each member's residuals. With `estimate_noise` the energy is half a
    sum of squares of unknown variance; without, it is a negative log-likelihood as it stands. A
    member whose `fixed_decay` is above 0 keeps it.
    """

    def __init__(
        self,
        theta: Tensor,
        energy: Callable[[Tensor], Tensor],
        expand: Callable[[Tensor], tuple[Tensor, Tensor]],
        observations: Tensor,
        fixed_decay: Tensor,
        estimate_noise: bool,
    ) -> None:
        self.theta, self.energy, self.expand = theta, energy, expand
        self.observations, self.estimate_noise = observations, estimate_noise
        self.tuned = fixed_decay == 0
        self.decay = fixed_decay.where(~self.tuned, 0.01 if estimate_noise else 1.0)
        self.damping = torch.ones_like(self.decay)
        self.value = energy(theta)

    @property
    def state(self) -> list[Tensor]:
        return [self.theta, self.decay, self.damping, self.value]

    def step(self, number: int) -> None:
        curvature, gradient = self.expand(self.theta)
        if number >= TUNE_FROM and number % TUNE_EVERY == 0:
            self._tune_decay(curvature)
        gradient = gradient + self.decay[:, None] * self.theta
        before = self._penalized(self.value, self.theta)
        waiting = torch.ones_like(self.tuned)
        for _ in range(ATTEMPTS):
            factor, solved = _cholesky(curvature, self.decay + self.damping)
            trial = self.theta - torch.cholesky_solve(gradient[..., None], factor)[..., 0]
            value = self.energy(trial)
            better = waiting & solved & (self._penalized(value, trial) < before)
            self.theta.copy_(trial.where(better[:, None], self.theta))
            self.value.copy_(value.where(better, self.value))
            waiting &= ~better
            self.damping.mul_(torch.where(better, 1 / 3, torch.where(waiting, 4.0, 1.0)))
            self.damping.clamp_(1e-14, 1e10)
            if not waiting.any():
                break

    def _penalized(self, value: Tensor, theta: Tensor) -> Tensor:
        return value + self.decay * theta.square().sum(dim=1) / 2

    def _tune_decay(self, curvature: Tensor) -> None:
        factor, solved = _cholesky(curvature, self.decay)
        # cholesky_inverse raises on a failed factor, which would take the whole stack down.
        identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
        inverse_root = torch.linalg.solve_triangular(factor, identity, upper=False)
        undetermined = self.decay * inverse_root.square().sum(dim=(1, 2))
        determined = (self.theta.shape[1] - undetermined).clamp(min=1)
        decay = determined / self.theta.square().sum(dim=1)
        if self.estimate_noise:
            decay = decay * 2 * self.value / (self.observations - determined).clamp(min=1)
        usable = self.tuned & solved & decay.isfinite()
        self.decay.copy_(decay.clamp(1e-12, 1e4).where(usable, self.decay))


def _cholesky(curvature: Tensor, ridge: Tensor) -> tuple[Tensor, Tensor]:
    """The factor of curvature + ridge * I, and which members have one."""
    damped = curvature.clone()
    damped.diagonal(dim1=1, dim2=2).add_(ridge[:, None])
    factor, failure = torch.linalg.cholesky_ex(damped)
    return factor, failure == 0
