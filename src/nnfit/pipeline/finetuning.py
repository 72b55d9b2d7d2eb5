"""Starting from an earlier run's weights, and freezing layers."""

import dataclasses
import zlib
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec.structs import asdict, replace
from torch import Tensor, nn

from nnfit.config import Config
from nnfit.data.codes import CodeScaler
from nnfit.data.dataset import Dataset, Encoder
from nnfit.errors import UserError
from nnfit.evaluation.problem import Seen
from nnfit.inference.model import Model, Part
from nnfit.pipeline.lineage import read_trained_on, were_trained_on
from nnfit.recipe import Architecture
from nnfit.runs.folder import MODEL
from nnfit.spec import Target

HEADS = ("output_linear.", "heads.")
FREE = ("dropout", "init")  # may differ from the earlier run's, since no weight depends on them


class Origin(NamedTuple):
    """What a run takes over from the one that it starts from."""

    design: Architecture
    encoder: Encoder
    is_double: bool  # whether its weights are float64


def origin(config: Config) -> Origin | None:
    if not config.model.start_from:
        return None
    earlier = _earlier(config)
    part = _part_to_continue(earlier, config)
    free = {key: value for key, value in _asked(config).items() if key in FREE}
    return Origin(replace(part.architecture, **free), earlier.encoder, _is_double(part.weights))


def in_earlier_terms(dataset: Dataset, config: Config) -> Dataset:
    if not config.model.start_from:
        return dataset
    from nnfit.data.inheritance import aligned  # it imports every source

    earlier = _earlier(config)
    dataset = aligned(dataset, earlier.encoder.plain, earlier.scaler)
    if earlier.spec.inputs.is_pretrained:  # its scaler is for the rows as the backbone has them
        dataset = dataclasses.replace(dataset, adapt_scaler_=None)
    note = f"Started from {config.model.start_from}"
    if len(earlier.parts) > 1:
        note += f", with one of its {len(earlier.parts)} networks"
    if not _has_same_targets(earlier, dataset):
        note += ". The targets differ, so the output layer is new."
        return dataclasses.replace(dataset, notes=[*dataset.notes, note])
    scaling = earlier.center, earlier.scale
    return dataclasses.replace(dataset, target_scaling=scaling, notes=[*dataset.notes, f"{note}."])


def adaptation(config: Config, dataset: Dataset) -> Callable[[nn.Module], None] | None:
    """What to do to each new network before it trains, if anything."""
    if config.model.start_from or config.model.freeze:
        return partial(_adapt_, config, dataset)
    return None


def _adapt_(config: Config, dataset: Dataset, network: nn.Module) -> None:
    fresh: list[str] = []
    if config.model.start_from:
        earlier = _earlier(config)
        fresh = [] if _has_same_targets(earlier, dataset) else _head(network)
        weights = dict(_part_to_continue(earlier, config).weights)
        weights |= _embeddings(network, weights, earlier, dataset)
        _load_(network, weights | {name: network.state_dict()[name] for name in fresh})
    patterns = config.model.freeze
    for pattern in (patterns,) if isinstance(patterns, str) else patterns:
        _freeze_(network, pattern)
    trained = [name for name, weight in network.named_parameters() if weight.requires_grad]
    if not trained:
        raise UserError("model.freeze leaves no layer to train.")
    if fresh and set(fresh).isdisjoint(trained):
        raise UserError(f"The targets differ, so {fresh[0]} is new. Take it out of model.freeze.")


def seen_before(config: Config) -> Seen | None:
    """What tells the rows that the starting model was trained on, if the run has one."""
    if not config.model.start_from:
        return None

    def seen(dataset: Dataset, prints: Tensor) -> Tensor | None:
        earlier, trained_on = _earlier(config), inherited_rows(config)
        sides = {getattr(each.encoder.plain, "side", None) for each in (earlier, dataset)}
        if trained_on is None or len(sides) > 1:  # a resized image has another fingerprint
            return None
        return were_trained_on(trained_on, _has_same_targets(earlier, dataset), dataset, prints)

    return seen


def inherited_rows(config: Config) -> Tensor | None:
    """Fingerprints of the rows that the starting model was trained on, where those are known."""
    if not (start := config.model.start_from):
        return None
    return _trained_on(Path(start).expanduser().resolve(), origin_checksum(config))


@lru_cache(maxsize=4)
def _trained_on(run: Path, _checksum: str) -> Tensor | None:
    return read_trained_on(run)


def starting_model(config: Config, dataset: Dataset) -> Model | None:
    """The earlier model, able to take this run's encoded rows, if it predicts the same targets."""
    if not config.model.start_from or not _has_same_targets(_earlier(config), dataset):
        return None
    model, grown = deepcopy(_earlier(config)), dataset.encoder.scaler()
    for name, scaler in model.scaler.named_modules():
        if isinstance(scaler, CodeScaler):  # a new code has a count of 0, and so is unknown
            new = len(grown.get_submodule(name).get_buffer("counts")) - len(scaler.counts)
            scaler.counts = nn.functional.pad(scaler.counts, (0, new))
    return model


def origin_checksum(config: Config) -> str:
    """Of the model that the run starts from, or empty if there is none."""
    return _opened(config)[1] if config.model.start_from else ""


def earlier_model(config: Config) -> Model | None:
    return _earlier(config) if config.model.start_from else None


def _earlier(config: Config) -> Model:
    return _opened(config)[0]


def _opened(config: Config) -> tuple[Model, str]:
    run = Path(config.model.start_from or "").expanduser().resolve()
    if not run.exists():
        raise UserError(f"model.start_from={config.model.start_from} does not exist.")
    file = run if run.is_file() else run / MODEL
    return _open(run, file, config.named_code, file.exists() and file.stat().st_ctime_ns)


@lru_cache(maxsize=4)
def _open(run: Path, file: Path, source: str | None, _changed_at: int) -> tuple[Model, str]:
    return Model.load(run, source), f"{zlib.crc32(file.read_bytes()):08x}"


def _asked(config: Config) -> dict[str, Any]:
    """The fields of an `Architecture` that the config does not leave open."""
    given = asdict(config.model) | {"activation": config.activation.name}
    fields = Architecture.__struct_fields__
    return {key: given[key] for key in fields if given[key] not in (None, "auto")}


def _part_to_continue(earlier: Model, config: Config) -> Part:
    """Of the earlier networks that agree with the config, one of the kind that counts most."""
    shares: Counter[Architecture] = Counter()
    for part in earlier.parts:
        shares[part.architecture] += part.share  # type: ignore[assignment]
    asked = {key: value for key, value in _asked(config).items() if key not in FREE}
    parts = sorted(earlier.parts, key=lambda part: -shares[part.architecture])
    for part in parts:
        if asked.items() <= asdict(part.architecture).items():
            return part
    had = asdict(parts[0].architecture)
    unlike = [key for key in asked if asked[key] != had[key]]
    raise UserError(
        f"{_overrides(asked, unlike)} contradicts model.start_from, whose network has "
        f"{_overrides(had, unlike)}. Its weights fit no other."
    )


def _overrides(values: dict[str, Any], keys: list[str]) -> str:
    names = {"name": "model", "activation": "activation"}
    shown = {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}
    return " ".join(f"{names.get(k, f'model.{k}')}={shown[k]}".replace(" ", "") for k in keys)


def _has_same_targets(earlier: Model, dataset: Dataset) -> bool:
    def meanings(targets: tuple[Target, ...]) -> list[Any]:
        return [target.classes or target.name for target in targets]

    return meanings(earlier.spec.targets) == meanings(dataset.targets)


def _head(network: nn.Module) -> list[str]:
    """The output layer's weights. In a user's own network it is the last layer defined."""
    names = list(network.state_dict())
    last = list(dict(network.named_parameters()))[-1].rpartition(".")[0]
    named = [name for name in names if name.startswith(HEADS)]
    return named or [name for name in names if name.rpartition(".")[0] == last]


def _embeddings(
    network: nn.Module, weights: dict[str, Tensor], earlier: Model, dataset: Dataset
) -> dict[str, Tensor]:
    """Rows for the grown vocabulary. A code that is new, or never trained, starts as "unknown"."""
    scaler, sources = dataset.encoder.scaler(), {}
    for kind, old in earlier.scaler.named_modules():
        if isinstance(old, CodeScaler):
            rows = torch.full(scaler.get_submodule(kind).get_buffer("counts").shape, old.unknown)
            rows[: len(old.counts)] = old(torch.arange(len(old.counts)))
            sources[kind.removesuffix("s"), len(old.counts), len(rows)] = rows
    grown = {}
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Embedding) and (key := f"{name}.weight") in weights:
            fits = [each for each in sources if each[1:] == (len(weights[key]), len(layer.weight))]
            # With as many users as items, only its name tells which a layer holds.
            for source in [each for each in fits if len(fits) == 1 or each[0] in name]:
                grown[key] = weights[key][sources[source]]
    return grown


def _load_(network: nn.Module, weights: dict[str, Tensor]) -> None:
    own = network.state_dict()
    for name in own | weights:
        was, now = (list(each[name].shape) if name in each else "absent" for each in (weights, own))
        if was != now:
            raise UserError(f"model.start_from does not fit: {name} was {was}, and is now {now}.")
    # In the earlier precision, or float64 weights would pass through float32.
    network.to(torch.float64 if _is_double(weights) else torch.float32).load_state_dict(weights)


def _is_double(weights: dict[str, Tensor]) -> bool:
    return any(weight.dtype == torch.float64 for weight in weights.values())


def _freeze_(network: nn.Module, pattern: str) -> None:
    named = dict(network.named_modules()) | dict(network.named_parameters())
    found = [each for name, each in named.items() if name and fnmatchcase(name, pattern)]
    if not found:
        holders = (name.rpartition(".")[0] or name for name, _ in network.named_parameters())
        choices = ", ".join(dict.fromkeys(holders))
        raise UserError(f"model.freeze={pattern} matches no layer. Choose from: {choices}.")
    for each in found:
        each.requires_grad_(False)
        for layer in each.modules() if isinstance(each, nn.Module) else ():
            if getattr(layer, "track_running_stats", False):
                layer.register_forward_pre_hook(_keep_statistics)


def _keep_statistics(norm: nn.Module, _inputs: object) -> None:
    """An engine knows a frozen layer by its parameters, and a norm may have none."""
    norm.eval()
