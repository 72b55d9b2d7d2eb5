"""Weighted least squares and logistic regression, for one ridge after another."""

import warnings

import torch
from torch import Tensor
from torch.nn import functional as F


class Design:
    """Weighted rows of features. Dense ones are centred, standardised unless they are flags, and
    turned to their principal axes, along which a ridge fit has a closed form."""

    def __init__(self, x: Tensor, weights: Tensor) -> None:
        self.weights, self.total = weights, float(weights.sum())
        if x.is_sparse:
            x, self.axes = x.coalesce(), None
            self.squares = x.square().t() @ weights
            # Products with compressed rows are twenty times as quick. torch calls them beta.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self.z, self.z_t = x.to_sparse_csr(), x.t().to_sparse_csr()
            return
        self.center = weights @ x / self.total
        size = (weights @ (x - self.center).square() / self.total).sqrt()
        is_flag = ((x == 0) | (x == 1)).all(dim=0)
        size = size.where((size > 1e-12 * self.center.abs()) & ~is_flag, 1)
        x = (x - self.center) / size
        self.squares, axes = _principal_axes(x * weights.sqrt()[:, None])
        self.z, self.axes = x @ axes, axes / size[:, None]
        self.z_t = self.z.T

    def in_features(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """A linear map of `z`, as one of the features that were given."""
        if self.axes is None:
            return weight, bias
        weight = weight @ self.axes.T
        return weight, bias - weight @ self.center


def _principal_axes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of squares along each axis that has any, and the axes as columns."""
    is_wide = x.shape[1] > len(x)
    squares, vectors = torch.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    spanned = squares > 1e-12 * squares[-1]
    squares, vectors = squares[spanned], vectors[:, spanned]
    return squares, x.T @ vectors / squares.sqrt() if is_wide else vectors


class LinearFit:
    """Of one target: a quantity, or a label of so many `classes`."""

    def __init__(self, design: Design, y: Tensor, classes: int = 0) -> None:
        self.design, self.y, self.classes = design, y, classes
        # The last solution, from which the next one starts.
        self.weight = y.new_zeros(classes or 1, len(design.squares))
        self.bias = y.new_zeros(classes or 1)

    def solve(self, ridge: float | None = None) -> tuple[Tensor, Tensor]:
        """The weight and bias that minimize the mean loss + ridge * |weight|^2 / 2.

        By default dense least squares has no ridge, and the other fits have one row's worth.
        """
        design = self.design
        if design.axes is not None and not self.classes:
            mean = design.weights @ self.y / design.total
            along = (design.weights * (self.y - mean)) @ design.z
            weight = along / (design.squares + (ridge or 0) * design.total)
            return design.in_features(weight[None], mean[None])
        self._descend(1.0 if ridge is None else ridge * design.total)
        return design.in_features(self.weight, self.bias)

    def _descend(self, penalty: float) -> None:
        """L-BFGS, in units in which each coefficient has about the same curvature."""
        design, bend = self.design, 0.1 if self.classes else 1.0
        curvatures = F.pad(bend * design.squares + penalty, (0, 1), value=bend * design.total)
        units = (design.total / curvatures).sqrt()
        theta = torch.cat([self.weight, self.bias[:, None]], dim=1) / units
        solver = torch.optim.LBFGS(
            [theta],
            max_iter=100,
            tolerance_grad=1e-4,
            tolerance_change=1e-7,
            history_size=10,
            line_search_fn="strong_wolfe",
        )
        wanted = F.one_hot(self.y.long(), self.classes).T if self.classes else self.y[None]
        wanted, shares, z = wanted.double(), design.weights / design.total, design.z

        def closure() -> Tensor:
            weight, bias = (theta * units).tensor_split([-1], dim=1)
            outputs = (z @ weight.T).T.contiguous() + bias  # (width, N)
            if self.classes:
                logs = outputs - outputs.logsumexp(dim=0)
                losses, errors = -(logs * wanted).sum(dim=0), logs.exp() - wanted
            else:
                errors = outputs - wanted
                losses = errors[0].square() / 2
            errors, pull = errors * shares, weight * (penalty / design.total)
            slopes = (design.z_t @ errors.T).T + pull, errors.sum(dim=1, keepdim=True)
            theta.grad = (torch.cat(slopes, dim=1) * units).contiguous()
            return losses @ shares + (pull * weight).sum() / 2

        solver.step(closure)
        self.weight, self.bias = (theta * units)[:, :-1], (theta * units)[:, -1]
