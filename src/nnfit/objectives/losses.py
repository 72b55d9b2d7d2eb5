"""Training losses, row by row, so that each engine can weigh and average rows as it needs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nnfit.errors import UserError
from nnfit.recipe import Loss
from nnfit.spec import Spec

FOR_QUANTITIES = ("mse", "mae", "huber")
FOR_CLASSES = ("cross_entropy", "bce", "focal")


@dataclass(frozen=True)
class Objective:
    """`loss` on the targets that it suits, and MSE or cross-entropy on the others."""

    loss: Loss
    spec: Spec

    def __post_init__(self) -> None:
        name, counts = self.loss.name, [len(target.classes) for target in self.spec.targets]
        suited = FOR_QUANTITIES * (0 in counts) + FOR_CLASSES * any(counts)
        if max(counts) > 2:
            suited = tuple(choice for choice in suited if choice != "bce")
        if name not in suited:
            raise UserError(
                f"loss={name} does not suit this target. Choose from: {', '.join(suited)}."
            )
        weights, labels = self.loss.class_weights, [count for count in counts if count]
        if weights and labels != [len(weights)]:
            raise UserError(
                f"loss.class_weights={list(weights)} needs one target with classes and a weight "
                f"for each of them. The class counts here are {labels}."
            )

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over targets: (..., out_features), (..., len(targets)) -> (...)."""
        if not any(target.classes for target in self.spec.targets):
            assert outputs.shape == targets.shape, "these would broadcast"
            errors = self._of_errors(outputs - targets)
            return errors.squeeze(-1) if errors.shape[-1] == 1 else errors.mean(dim=-1)
        parts = [
            self._of_logits(output, target)
            if is_label
            else self._of_errors(output - target)[..., 0]
            for output, target, is_label in self._by_target(outputs, targets)
        ]
        return sum(parts[1:], parts[0]) / len(parts)

    def energy(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The negative log-likelihood that Levenberg-Marquardt lowers, for noise of variance 1."""
        parts = [
            self._of_logits(output, target) if is_label else (output - target)[..., 0].square() / 2
            for output, target, is_label in self._by_target(outputs, targets)
        ]
        return sum(parts[1:], parts[0])

    def residuals(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """r, shaped like `outputs`, whose Jacobian J gives `energy`'s gradient as J'r and its
        Gauss-Newton curvature as J'J."""
        parts = []
        for output, target, is_label in self._by_target(outputs, targets):
            if is_label:
                p = output.detach().softmax(dim=-1).clamp(min=1e-12)
                whitened = p.sqrt() * (output - (p * output).sum(dim=-1, keepdim=True))
                value = (p - _one_hot(target, output)) / p.sqrt()
                weight = self._weight(target, output)[..., None].sqrt()
                parts.append(weight * (value + whitened - whitened.detach()))
            else:
                parts.append(output - target)
        return torch.cat(parts, dim=-1)

    def _by_target(self, outputs: Tensor, targets: Tensor) -> list[tuple[Tensor, Tensor, bool]]:
        pairs = enumerate(zip(self.spec.slices, self.spec.targets, strict=True))
        return [
            (outputs[..., columns], targets[..., index : index + 1], bool(target.classes))
            for index, (columns, target) in pairs
        ]

    def _of_errors(self, errors: Tensor) -> Tensor:
        if self.loss.name == "mae":
            return errors.abs()
        if self.loss.name == "huber":
            inner = errors.clamp(-self.loss.delta, self.loss.delta)
            return inner * (errors - inner / 2)
        return errors * errors

    def _weight(self, labels: Tensor, logits: Tensor) -> Tensor:
        """Each row's class weight."""
        if not self.loss.class_weights:
            return torch.ones_like(logits[..., 0])
        weights = torch.tensor(self.loss.class_weights, dtype=logits.dtype, device=logits.device)
        return (_one_hot(labels, logits) * weights).sum(dim=-1)

    def _of_logits(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = self._unweighted(logits, labels)
        return losses * self._weight(labels, logits) if self.loss.class_weights else losses

    def _unweighted(self, logits: Tensor, labels: Tensor) -> Tensor:
        # With two classes this is also the binary cross-entropy of the logits' difference.
        surprise = -(logits.log_softmax(dim=-1) * _one_hot(labels, logits)).sum(dim=-1)
        if self.loss.name != "focal":
            return surprise
        # The floor keeps the power's slope finite at a certain prediction when gamma < 1.
        focal = surprise * (1 - (-surprise).exp()).clamp(min=1e-12) ** self.loss.gamma
        if logits.shape[-1] > 2:
            return focal
        positive = labels[..., 0]
        return focal * (self.loss.alpha * positive + (1 - self.loss.alpha) * (1 - positive))


def _one_hot(labels: Tensor, like: Tensor) -> Tensor:
    return (labels == torch.arange(like.shape[-1], device=like.device)).to(like.dtype)
