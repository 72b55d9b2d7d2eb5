"""Training losses, row by row, so that each engine can weigh and average rows as it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import torch
from msgspec.structs import asdict
from torch import Tensor, nn

from nnfit.choices import LOSSES, is_code
from nnfit.errors import UserError
from nnfit.instantiate import blaming, bound, built_in, find, instantiate, named_by
from nnfit.recipe import Loss
from nnfit.spec import Spec

FOR_QUANTITIES = ("mse", "mae", "huber")
FOR_CLASSES = ("cross_entropy", "bce", "focal")

LossFunction = Callable[[Tensor, Tensor], Tensor]


def mse(outputs: Tensor, targets: Tensor) -> Tensor:
    errors = outputs - targets
    return errors * errors


def mae(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).abs()


def huber(outputs: Tensor, targets: Tensor, delta: float) -> Tensor:
    errors = outputs - targets
    inner = errors.clamp(-delta, delta)
    return inner * (errors - inner / 2)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """With two classes this is also the binary cross-entropy of the logits' difference."""
    return -(logits.log_softmax(dim=-1) * _one_hot(labels, logits)).sum(dim=-1)


def focal(logits: Tensor, labels: Tensor, alpha: float, gamma: float) -> Tensor:
    surprise = cross_entropy(logits, labels)
    # The floor keeps the power's slope finite at a certain prediction when gamma < 1.
    losses = surprise * (1 - (-surprise).exp()).clamp(min=1e-12) ** gamma
    if logits.shape[-1] > 2:
        return losses
    positive = labels[..., 0]
    return losses * (alpha * positive + (1 - alpha) * (1 - positive))


@dataclass(frozen=True)
class Objective:
    """`loss` on the targets that it suits, and MSE or cross-entropy on the others.

    The user's own loss is called as torch's are: on a batch, with a lone label as (B,) integers.
    """

    loss: Loss
    spec: Spec

    def __post_init__(self) -> None:
        if is_code(self.loss.name):
            return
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
        if is_code(self.loss.name):
            rows = outputs.flatten(0, -2), targets.flatten(0, -2)
            if self.is_plain:
                return self._of_each_row(*rows).view(outputs.shape[:-1])
            return self._of_batch(*rows).expand(outputs.shape[:-1])
        if not any(target.classes for target in self.spec.targets):
            assert outputs.shape == targets.shape, "these would broadcast"
            errors = self._of_values(outputs, targets)
            return errors.squeeze(-1) if errors.shape[-1] == 1 else errors.mean(dim=-1)
        parts = [
            self._of_logits(output, target) if is_label else self._of_values(output, target)[..., 0]
            for output, target, is_label in self._by_target(outputs, targets)
        ]
        return sum(parts[1:], parts[0]) / len(parts)

    @cached_property
    def is_plain(self) -> bool:
        """Whether a batch's loss is the mean of its rows' own, as a root or a sum is not."""
        if not is_code(self.loss.name):
            return True
        example = self.example()
        with blaming(self.loss.name, f"failed on outputs of shape {tuple(example[0].shape)}"):
            whole = self._of_batch(*example)
        try:
            return torch.allclose(self._of_each_row(*example).mean(), whole)
        except RuntimeError, ValueError:  # it does what vmap cannot follow, or needs two rows
            return False

    @cached_property
    def function(self) -> LossFunction:
        """The user's own loss."""
        name = self.loss.name
        function = instantiate(name) if isinstance(find(name), type) else bound(name)
        if isinstance(function, nn.Module) and list(function.parameters()):
            raise UserError(f"The loss {name} has parameters, and only the network's are trained.")
        return function

    def example(self) -> tuple[Tensor, Tensor]:
        """Eight rows of outputs and targets to try a loss on, with no value below zero."""
        draw = partial(torch.rand, 8, generator=torch.Generator().manual_seed(0))
        columns = [
            (draw() * t.width).floor() if t.classes else 3 * draw() for t in self.spec.targets
        ]
        return 3 * draw(self.spec.out_features), torch.stack(columns, dim=1)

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

    def _of_batch(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self.function, nn.Module):
            self.function.to(outputs)
        is_label = [bool(target.classes) for target in self.spec.targets] == [True]
        return self.function(outputs, targets[:, 0].long() if is_label else targets).mean()

    def _of_each_row(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return torch.vmap(self._of_batch)(outputs[:, None], targets[:, None])

    def _of_values(self, outputs: Tensor, targets: Tensor) -> Tensor:
        function = _configured(self.loss) if self.loss.name in FOR_QUANTITIES else mse
        return function(outputs, targets)

    def _weight(self, labels: Tensor, logits: Tensor) -> Tensor:
        """Each row's class weight."""
        if not self.loss.class_weights:
            return torch.ones_like(logits[..., 0])
        weights = torch.tensor(self.loss.class_weights, dtype=logits.dtype, device=logits.device)
        return (_one_hot(labels, logits) * weights).sum(dim=-1)

    def _of_logits(self, logits: Tensor, labels: Tensor) -> Tensor:
        function = _configured(self.loss) if self.loss.name in FOR_CLASSES else cross_entropy
        losses = function(logits, labels)
        return losses * self._weight(labels, logits) if self.loss.class_weights else losses


@cache
def _configured(loss: Loss) -> LossFunction:
    function = built_in(LOSSES[loss.name])
    return partial(function, **named_by(function, asdict(loss)))


def _one_hot(labels: Tensor, like: Tensor) -> Tensor:
    return (labels == torch.arange(like.shape[-1], device=like.device)).to(like.dtype)
