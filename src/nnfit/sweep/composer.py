"""Composing many jobs cheaply.

Hydra takes about a tenth of a second per job. But jobs that choose the same config groups differ
only in a few values, so Hydra composes one of them and the rest are copies with those patched in.
"""

import pickle
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import OverrideType
from omegaconf import DictConfig, OmegaConf

from nnfit.config.composing import Composed, Tree, as_current, plain_errors


class Composer:
    def __init__(self, loader: ConfigLoader, sweep: DictConfig) -> None:
        self.loader, self.sweep = loader, sweep
        self._base = cache(self._compose)
        self._options = cache(loader.get_group_options)
        self._patch = cache(self._parse)

    def __call__(self, overrides: Sequence[str], number: int) -> tuple[Composed, Path]:
        """The config that Hydra would compose for this job, and its folder."""
        with plain_errors():
            shortcut = self._patched(overrides, number)
            if shortcut is None:
                with as_current(config := self.whole(overrides, number)):
                    shortcut = Composed.of(config, config.hydra), _folder(config)
        return shortcut

    @cached_property
    def _root(self) -> Path:
        """The sweep's folder. OmegaConf would parse its interpolations anew for every job."""
        return Path(self.sweep.hydra.sweep.dir)

    def _patched(self, overrides: Sequence[str], number: int) -> tuple[Composed, Path] | None:
        """None wherever a patch might not do what Hydra does."""
        patches = [self._patch(line) for line in overrides]
        rest = tuple(line for line, patch in zip(overrides, patches, strict=True) if patch is None)
        if (base := self._base(rest)) is None:
            return None
        tree, hydra = pickle.loads(base)  # the quickest deep copy
        others = [line.partition("=")[0].lstrip("+~") for line in rest]
        for path, value in filter(None, patches):
            *parents, key = path
            node: Any = tree
            for parent in parents:
                node = node.get(parent) if isinstance(node, dict) else None
            if not isinstance(node, dict) or key not in node or isinstance(node[key], dict | list):
                return None
            if ".".join(path) in others:  # then their order matters
                return None
            node[key] = value
        hydra["job"] |= {
            "id": str(number),
            "num": number,
            "override_dirname": ",".join(sorted(overrides)),
        }
        hydra["overrides"]["task"] = list(overrides)
        folder = self._root / str(number)
        hydra["runtime"]["output_dir"] = str(folder.absolute())
        return Composed.from_trees(tree, hydra), folder

    def _compose(self, overrides: tuple[str, ...]) -> bytes | None:
        """The trees to patch, unless a value in them could follow a patched one."""
        if any("={" in line or line.startswith("~") for line in overrides):
            return None  # a merge or a deletion depends on the values before it
        config = self.whole(overrides, 0)
        tree: Tree = OmegaConf.to_container(config)  # type: ignore[assignment]
        hydra = tree.pop("hydra")
        plain = (
            "${" not in repr([tree, hydra["job"]])
            and hydra["sweep"]["subdir"] == "${hydra.job.num}"
        )
        return pickle.dumps((tree, hydra)) if plain else None

    def _parse(self, line: str) -> tuple[list[str], Any] | None:
        """The path and value of an override that only sets a single value."""
        override = OverridesParser.create().parse_override(line)
        key, value = override.key_or_group, override.value()
        sets = override.type == OverrideType.CHANGE and override.package is None
        single = not isinstance(value, dict | list) and "${" not in str(value) and value != "???"
        if sets and single and not key.startswith("hydra") and not self._options(key):
            return key.split("."), value
        return None

    def whole(self, overrides: Sequence[str], number: int) -> DictConfig:
        """A job's config, composed by Hydra from its files."""
        config = self.loader.load_sweep_config(self.sweep, list(overrides))
        config.hydra.job.id, config.hydra.job.num = number, number
        with as_current(config):
            config.hydra.runtime.output_dir = str(_folder(config).absolute())
        return config


def _folder(config: DictConfig) -> Path:
    return Path(config.hydra.sweep.dir, str(config.hydra.sweep.subdir))
