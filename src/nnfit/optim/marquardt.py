"""Levenberg-Marquardt on K independent problems, with weight decay tuned by the evidence.

Each member lowers energy + sum(decay * theta^2) / 2 by damped Gauss-Newton steps, bent to follow
curved valleys (geodesic acceleration; Transtrum and Sethna 2012). Every few steps the decays are
re-estimated from how many parameters the data determines (MacKay 1992), with no held-out rows.
"""

from typing import Protocol

import torch
from torch import Tensor

ATTEMPTS = 2  # at a step. The whole stack waits for the member that needs another.
MOST_DAMPING = 1e6
TUNE_EVERY = 5
TUNE_FROM = 10  # before this the fit is so poor that the evidence would flatten the network
MOST_BEND = 0.75  # of a step's length; a larger correction is not to be trusted
POOLING = 0.1  # parameters' worth of belief that a group's weights are as large as the others


class LeastSquares(Protocol):
    """K least-squares problems in theta (K, P), with residuals r and their Jacobian J."""

    groups: Tensor  # (P, G), one-hot: parameters that share a decay
    observations: Tensor  # (K,)
    noise_is_known: bool  # the energy is a negative log-likelihood, and not just |r|^2 / 2

    def energy(self, theta: Tensor) -> Tensor:
        """(K,)"""

    def expand(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """J'J (K, P, P) and J'r (K, P)."""

    def bend(self, theta: Tensor, move: Tensor) -> Tensor:
        """J' times the second derivative of r along `move`: (K, P)."""


class LevenbergMarquardt:
    """Updates `theta` in place. A member whose `fixed_decay` (K,) is above 0 keeps that decay."""

    def __init__(self, theta: Tensor, problem: LeastSquares, fixed_decay: Tensor) -> None:
        self.theta, self.problem, self.tuned = theta, problem, fixed_decay == 0
        decay = fixed_decay.where(~self.tuned, 1.0 if problem.noise_is_known else 0.01)
        self.decay = decay[:, None].expand_as(theta).clone()
        self.damping = torch.ones_like(decay)
        self.energy = problem.energy(theta)

    @property
    def state(self) -> list[Tensor]:
        return [self.theta, self.decay, self.damping, self.energy]

    def step(self, number: int) -> None:
        curvature, gradient = self.problem.expand(self.theta)
        if number >= TUNE_FROM and number % TUNE_EVERY == 0:
            self._tune_decay(curvature)
        gradient = gradient + self.decay * self.theta
        before = self._penalized(self.energy, self.theta)
        waiting = torch.ones_like(self.tuned)
        for _ in range(ATTEMPTS):
            factor, solved = _cholesky(curvature, self.decay + self.damping[:, None])
            move = -_solve(factor, gradient)
            turn = -_solve(factor, self.problem.bend(self.theta, move))
            trusted = turn.norm(dim=1, keepdim=True) < MOST_BEND * move.norm(dim=1, keepdim=True)
            trial = self.theta + move + turn.where(trusted, 0) / 2
            energy = self.problem.energy(trial)
            better = waiting & solved & (self._penalized(energy, trial) < before)
            self.theta.copy_(trial.where(better[:, None], self.theta))
            self.energy.copy_(energy.where(better, self.energy))
            waiting &= ~better
            self.damping.mul_(torch.where(better, 1 / 3, torch.where(waiting, 5.0, 1.0)))
            self.damping.clamp_(1e-14, MOST_DAMPING)
            waiting &= self.damping < MOST_DAMPING  # such a member has converged
            if not waiting.any():
                break

    def _penalized(self, energy: Tensor, theta: Tensor) -> Tensor:
        return energy + (self.decay * theta.square()).sum(dim=1) / 2

    def _tune_decay(self, curvature: Tensor) -> None:
        factor, solved = _cholesky(curvature, self.decay)
        # cholesky_inverse raises on a failed factor, which would take the whole stack down.
        identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
        inverse_root = torch.linalg.solve_triangular(factor, identity, upper=False)
        determined = (1 - self.decay * inverse_root.square().sum(dim=1)).clamp(min=0)  # (K, P)
        total, sizes, groups = determined.sum(dim=1), self.theta.square(), self.problem.groups
        pooled = (sizes.sum(dim=1) / total.clamp(min=1))[:, None]
        decay = ((determined @ groups + POOLING) / (sizes @ groups + POOLING * pooled)) @ groups.T
        if not self.problem.noise_is_known:
            decay *= (2 * self.energy / (self.problem.observations - total).clamp(min=1))[:, None]
        usable = (self.tuned & solved)[:, None] & decay.isfinite()
        self.decay.copy_(decay.clamp(1e-12, 1e4).where(usable, self.decay))


def _cholesky(curvature: Tensor, ridge: Tensor) -> tuple[Tensor, Tensor]:
    """The factor of curvature + diag(ridge), and which members have one."""
    damped = curvature.clone()
    damped.diagonal(dim1=1, dim2=2).add_(ridge)
    factor, failure = torch.linalg.cholesky_ex(damped)
    return factor, failure == 0


def _solve(factor: Tensor, vector: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(factor, vector[..., None], upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
