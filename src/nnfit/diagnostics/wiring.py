"""Slips in how a user's network is put together, found by running it before it trains.

The probe makes no backward pass: where there is a GPU, a process that has made one cannot fork.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from nnfit.data.folds import Fold, spread
from nnfit.diagnostics.activations import WEIGHTED
from nnfit.errors import UserError
from nnfit.networks.build import build_network
from nnfit.recipe import Architecture

ROWS = 16
DRAWS = 32  # of wild weights, before an output counts as bounded
CURES = {
    "unregistered_layers": "Keep layers in an nn.ModuleList, weights in an nn.Parameter, and "
    "other tensors in register_buffer.",
    "layers_made_in_forward": "Make layers in __init__.",
    "detached_graph": "Take detach(), .data, torch.tensor() and no_grad out of forward. To freeze "
    "a layer, call requires_grad_(False).",
    "dropout_left_on": "Use an nn.Dropout made in __init__, or pass training=self.training.",
    "softmax_before_cross_entropy": "Return the last layer's logits as they are.",
    "bounded_output": "Leave the last layer without an activation.",
    "linear_collapse": "Put an activation between the layers.",
}


class Slip(NamedTuple):
    kind: str
    layer: str | None
    evidence: str  # ends with the cure
    is_fatal: bool = False  # the network cannot be trained, or stored and opened again


@lru_cache(maxsize=64)
def slips(design: Architecture, fold: Fold) -> list[Slip]:
    """The slips of a user's network that leave it usable. Raises for one that does not."""
    found = probe(partial(build_network, design, fold.dataset.spec), fold) if design.source else []
    if fatal := next((slip for slip in found if slip.is_fatal), None):
        raise UserError(f"The network has a wiring slip, {fatal.kind}. {fatal.evidence}")
    return found


def probe(build: Callable[[], nn.Module], fold: Fold) -> list[Slip]:
    """Run a new network on a few of the fold's rows, and name what is wrong with it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network, x = build().eval(), fold.inputs(spread(fold.train, ROWS), torch.float32)
        first, second = _trace(network, x), _trace(network, x)
        if stray := _stray_weights(network, first, second):
            return [stray]
        with torch.no_grad():
            found = [
                _detached(network, second),
                _noisy(first, second) or _unsaved(network, build, x),
                _squashed(network, x, fold),
                _collapsed(network, x, second),
            ]
    return [slip for slip in found if slip]


class Trace(NamedTuple):
    """One forward pass."""

    outputs: Tensor
    leaves: set[Tensor]  # the tensors that a gradient would reach
    layers: dict[str, nn.Module]  # with parameters of their own, in running order
    fed: set[str]  # those whose input came from weights


@torch.enable_grad()
def _trace(network: nn.Module, x: Tensor) -> Trace:
    layers, fed = {}, set()

    def note(name: str, layer: nn.Module, inputs: tuple[object, ...]) -> None:
        layers[name] = layer
        if inputs and getattr(inputs[0], "requires_grad", False):
            fed.add(name)

    with ExitStack() as stack:
        for name, layer in network.named_modules():
            if name and list(layer.parameters(recurse=False)):
                stack.enter_context(layer.register_forward_pre_hook(partial(note, name)))
        outputs = network(x.clone())
    nodes, waiting = set(), [outputs.grad_fn]
    while waiting:
        if (node := waiting.pop()) and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return Trace(outputs, {n.variable for n in nodes if hasattr(n, "variable")}, layers, fed)


def _slip(kind: str, layer: str | None, evidence: str, is_fatal: bool = False) -> Slip:
    return Slip(kind, layer, f"{evidence} {CURES[kind]}", is_fatal)


def _stray_weights(network: nn.Module, first: Trace, second: Trace) -> Slip | None:
    if count := sum(isinstance(leaf, nn.Parameter) for leaf in second.leaves - first.leaves):
        text = f"Every call draws {count} of its weight tensors anew, so they can never learn."
        return _slip("layers_made_in_forward", None, text, is_fatal=True)
    if stray := (first.leaves & second.leaves) - set(network.parameters()):
        text = (
            f"{sum(map(torch.numel, stray)):,} of the weights that it uses are not among its "
            "parameters(), as in a plain list or dict, so they would be neither trained nor saved."
        )
        return _slip("unregistered_layers", None, text, is_fatal=True)
    return None


def _unsaved(network: nn.Module, build: Callable[[], nn.Module], x: Tensor) -> Slip | None:
    reopened = build().eval()
    reopened.load_state_dict(network.state_dict())
    if torch.allclose(reopened(x.clone()), network(x.clone()), 1e-4, 1e-6, equal_nan=True):
        return None
    text = "Built again from its state_dict(), it gives other outputs, so it could not be saved."
    return _slip("unregistered_layers", None, text, is_fatal=True)


def _detached(network: nn.Module, run: Trace) -> Slip | None:
    if not run.leaves and any(weight.requires_grad for weight in network.parameters()):
        return _slip(
            "detached_graph", None, "No gradient leads from its output to any weight.", True
        )
    for name, layer in reversed(run.layers.items()):
        trainable = {p for p in layer.parameters(recurse=False) if p.requires_grad}
        if trainable and trainable.isdisjoint(run.leaves):
            text = "This layer runs, but no gradient reaches it, so it keeps its first weights."
            return _slip("detached_graph", name, text)
    return None


def _noisy(first: Trace, second: Trace) -> Slip | None:
    if torch.allclose(first.outputs, second.outputs, 1e-4, 1e-6, equal_nan=True):
        return None
    text = "In evaluation mode it gives the same rows other outputs each time, as dropout does."
    return _slip("dropout_left_on", None, text)


def _squashed(network: nn.Module, x: Tensor, fold: Fold) -> Slip | None:
    """Whether wild weights leave an output short of its targets, or logits within 2 of another."""
    spec, y = fold.dataset.spec, fold.targets(spread(fold.train, 10_000), torch.float32)
    for target, columns, values in zip(spec.targets, spec.slices, y.T, strict=True):
        # A bound that only the outermost 1% of the rows pass does little harm.
        least, most = values.quantile(torch.tensor([0.01, 0.99])).tolist()
        low, high, size = torch.inf, -torch.inf, 10 * max(-least, most, 1)
        for _ in range(DRAWS):
            outputs = functional_call(network, _drawn(network, size), x.clone())[:, columns]
            reached = outputs[~outputs.isnan()].tolist()
            low, high = min([low, *reached]), max([high, *reached])
            if high - low > 2.001 if target.classes else low <= least and most <= high:
                break
        else:
            if low <= high and target.classes:
                text = (
                    f"Whatever its weights, its outputs stay between {low:.3g} and {high:.3g}, as "
                    "after a softmax or a sigmoid. The loss applies a softmax of its own."
                )
                return _slip("softmax_before_cross_entropy", None, text)
            if low <= high:
                bound = f"above {high:.3g}" if high < most else f"below {low:.3g}"
                text = (
                    f"Whatever its weights, its output never goes {bound}, but {target.name}, as "
                    f"scaled for training, runs from {least:.3g} to {most:.3g}."
                )
                return _slip("bounded_output", None, text)
    return None


def _collapsed(network: nn.Module, x: Tensor, run: Trace) -> Slip | None:
    """Whether the network is one affine map from its first layers on, though it stacks some."""
    names = [name for name, layer in run.layers.items() if not isinstance(layer, nn.Embedding)]
    stacked = [n for n in names[1:] if n in run.fed and isinstance(run.layers[n], WEIGHTED)]
    if not stacked or not isinstance(run.layers[names[0]], WEIGHTED):
        return None
    # New weights, since a branch that starts at zero would hide its activation.
    weights = {
        name: w / w[:1].numel() ** 0.5 if w.ndim else w for name, w in _drawn(network, 1).items()
    }
    firsts = [name for name in names if name == names[0] or name not in run.fed]

    def along_a_line(distance: float) -> Tensor:
        torch.default_generator.manual_seed(0)
        with ExitStack() as stack:
            for name in firsts:
                stack.enter_context(
                    run.layers[name].register_forward_pre_hook(partial(_shift, distance))
                )
            return functional_call(network, weights, x.clone())

    before, middle, after = map(along_a_line, (-3, 0, 3))
    if not (before + after - 2 * middle).abs().max() < 1e-4 * (after - before).abs().max():
        return None
    text = f"With no activation between them, its {len(stacked) + 1} layers do no more than one."
    return _slip("linear_collapse", names[0], text)


def _shift(distance: float, _layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return *(x + distance * torch.randn_like(x) for x in inputs[:1]), *inputs[1:]


def _drawn(network: nn.Module, size: float) -> dict[str, Tensor]:
    named = network.named_parameters()
    return {name: size * torch.randn_like(p) for name, p in named if p.requires_grad}
