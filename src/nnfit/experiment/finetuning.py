"""Starting from an earlier run's weights, and freezing layers."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace
from torch import nn

from nnfit.config import Config
from nnfit.data.dataset import Dataset
from nnfit.errors import UserError
from nnfit.inference.model import Model, Part
from nnfit.recipe import Recipe

HEADS = ("output_linear.", "heads.")


def inherited(recipe: Recipe, config: Config) -> Recipe:
    """With `model.start_from`, the network is the earlier run's, whatever the defaults are."""
    if not config.model.start_from:
        return recipe
    design = _leading(_earlier(config)).architecture
    if config.model.dropout is not None:
        design = replace(design, dropout=config.model.dropout)
    return replace(recipe, architecture=design)


def adaptation(config: Config, dataset: Dataset) -> Callable[[nn.Module], None] | None:
    """What to do to each new network before it trains, if anything."""
    frozen = config.model.freeze
    frozen = (frozen,) if isinstance(frozen, str) else frozen
    if not (config.model.start_from or frozen):
        return None
    earlier = _earlier(config) if config.model.start_from else None

    def adapt_(network: nn.Module) -> None:
        if earlier:
            _load_(network, earlier, dataset)
        _freeze_(network, frozen)

    return adapt_


def _earlier(config: Config) -> Model:
    return _open(Path(config.model.start_from or "").resolve(), config.model.source)


_open = lru_cache(maxsize=1)(Model.load)


def _leading(model: Model) -> Part:
    return max(model.parts, key=lambda part: part.share)


def _load_(network: nn.Module, earlier: Model, dataset: Dataset) -> None:
    weights, own = _leading(earlier).weights, network.state_dict()
    if [t.classes for t in earlier.spec.targets] != [t.classes for t in dataset.targets]:
        layers = dict.fromkeys(name.rpartition(".")[0] + "." for name in own)
        heads = tuple(layer for layer in layers if layer.startswith(HEADS)) or list(layers)[-1]
        weights = {name: own[name] if name.startswith(heads) else weights[name] for name in own}
    if unlike := [name for name in own if own[name].shape != weights[name].shape]:
        raise UserError(
            f"model.start_from does not fit this data: {unlike[0]} had the shape "
            f"{list(weights[unlike[0]].shape)}, and now needs {list(own[unlike[0]].shape)}."
        )
    network.load_state_dict(weights)


def _freeze_(network: nn.Module, patterns: tuple[str, ...]) -> None:
    layers = {name: layer for name, layer in network.named_modules() if name}
    for pattern in patterns:
        found = [layer for name, layer in layers.items() if fnmatchcase(name, pattern)]
        if not found:
            choices = ", ".join(name for name, _ in network.named_children())
            raise UserError(f"model.freeze={pattern} matches no layer. Choose from: {choices}.")
        for layer in found:
            layer.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise UserError("model.freeze leaves no layer to train.")
