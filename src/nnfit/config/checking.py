"""From Hydra's resolved tree to a `Config`, or to a message that names the wrong key."""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import inspect

from nnfit.choices import BUILT_IN, as_choice, is_code
from nnfit.config.data import Data
from nnfit.config.schema import Config, ModelConfig, TrainerConfig
from nnfit.errors import UserError

Tree = dict[str, Any]

_KEYS = {
    field.name: getattr(field.type, "__struct_fields__", ())
    for field in msgspec.structs.fields(Config)
}
# The keys that nnfit itself reads when the section names the user's code. The rest are arguments.
_KEPT = {"model": ModelConfig.__struct_fields__, "optimizer": ("lr",)}
_NOT_ARGUMENTS = ("name", "_partial_", "_convert_", "_recursive_")


def check(tree: Tree, options: Mapping[str, str] | None = None) -> Config:
    """Check a resolved config. `options` are the files that Hydra chose, by group."""
    tree = dict(tree)
    for group, section in tree.items():
        if group in ("callbacks", "logger"):
            tree[group] = _entries(group, {} if section is None else section)
        elif not isinstance(section, dict):
            continue
        elif group in BUILT_IN:
            tree[group] = _settled(group, dict(section), (options or {}).get(group))
        elif group == "trainer":
            own = set(TrainerConfig.__struct_fields__) - {"flags"}
            flags = {key: value for key, value in section.items() if key not in own}
            tree[group] = {key: section[key] for key in own & section.keys()} | {"flags": flags}
    config = _converted(tree)
    goals = [key for key in ("recall", "precision", "cost") if getattr(config.threshold, key)]
    if len(goals) > 1:
        raise UserError(f"threshold.{goals[0]} cannot go with threshold.{goals[1]}. Give one.")
    return config


def _settled(group: str, section: Tree, option: str | None) -> Tree:
    """The section, with its `_target_` turned into a built-in name or a choice of code."""
    is_withdrawn = section.get("_target_", "") is None  # which also withdraws its arguments
    path, name = section.pop("_target_", None), section.get("name", "auto")
    key = "_target_"
    if group == "model" and section.get("source"):
        key, path = "source", section.pop("source")
    if path is None:
        return _named(group, name, _known(group, section) if is_withdrawn else section)
    if not isinstance(path, str) or not is_code(path) or " " in path:
        raise UserError(f"{group}.{key}={path} is not allowed. Give a class, as module.Class.")
    section = {key: value for key, value in section.items() if key not in _NOT_ARGUMENTS}
    names = [each for each, its_path in BUILT_IN[group] if its_path == path]
    if not names or (section and path.startswith("torch.")):
        return _of_code(group, path, section)
    # Where the name and the class disagree, one of them was set after the option's file.
    is_renamed = option in names and name != "auto"
    return _named(group, name if name in names or is_renamed else names[0], section)


def _of_code(group: str, path: str, section: Tree) -> Tree:
    """A section that names the user's class. One of nnfit's keys that is null is no argument."""
    known = _known(group, section)
    kept = {key: known[key] for key in _KEPT.get(group, ()) if key in known}
    unset = [key for key, value in known.items() if value is None]
    choice = as_choice(path, {k: v for k, v in section.items() if k not in (*kept, *unset)})
    if group == "model":
        return kept | {"name": "custom", "source": choice}
    if group == "data":  # nnfit reads these keys too, unless the class means otherwise by them
        kept = {key: value for key, value in known.items() if _suits_data(key, value)}
    return kept | {"name": choice}


def _known(group: str, section: Tree) -> Tree:
    return {key: value for key, value in section.items() if key in _KEYS[group]}


def _named(group: str, name: Any, section: Tree) -> Tree:
    if (group, name) == ("model", "custom"):
        raise UserError("model=custom needs model._target_=MODULE.CLASS.")
    names = [*dict(BUILT_IN[group]), *["auto"] * (group != "data")]
    if name not in names:
        raise UserError(f"{group}.name={name} is not allowed. Give one of: {', '.join(names)}.")
    return section | {"name": name}


def _suits_data(key: str, value: Any) -> bool:
    try:
        msgspec.convert({"name": "", key: value}, Data)
    except msgspec.ValidationError:
        return False
    return True


def _entries(group: str, section: Any) -> dict[str, str]:
    """Callbacks or loggers, each under a name of the user's. One that is null is left out."""
    if isinstance(section, dict) and "_target_" in section:
        section = {group: section}
    if not isinstance(section, dict):
        raise UserError(f"{group}={section} is not allowed. Give +{group}.NAME._target_=CLASS.")
    entries = {}
    for name, entry in section.items():
        if isinstance(entry, dict) and isinstance(entry.get("_target_"), str):
            own = {key: value for key, value in entry.items() if key != "_target_"}
            entries[str(name)] = as_choice(entry["_target_"], own)
        elif entry is not None:
            raise UserError(f"{group}.{name} has no class. Give +{group}.{name}._target_=CLASS.")
    return entries


def _converted(tree: Tree) -> Config:
    try:
        return msgspec.convert(tree, Config)
    except msgspec.ValidationError as error:
        place = re.search(r"at `\$\.([\w.]+)", str(error))
        path = place[1].split(".") if place else []
        value: Any = tree
        kind: Any = inspect.type_info(Config)
        for key in path:
            value = value[key]
            kind = next(field.type for field in kind.fields if field.name == key)
        if isinstance(kind, inspect.StructType):
            keys = ", ".join(field.name for field in kind.fields)
            if unknown := re.search("unknown field `(.*?)`", str(error)):
                key = ".".join([*path, unknown[1]])
                raise UserError(f"{key} is not a setting here. Choose from: {keys}.") from None
            raise UserError(f"{error}. Its keys are: {keys}.") from None
        raise UserError(
            f"{'.'.join(path)}={value} is not allowed. Give {_allowed(kind)}."
        ) from None


def _allowed(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType(types):
            given = [each for each in types if not isinstance(each, inspect.NoneType)]
            single = [each for each in given if not isinstance(each, inspect.VarTupleType)]
            if single and single != given:
                return ", or ".join([*map(_allowed, single), "a list of those"])
            return ", or ".join(map(_allowed, given))
        case inspect.LiteralType(values):
            return "one of: " + ", ".join(map(str, values))
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            bounds = {"above": kind.gt, "at least": kind.ge, "below": kind.lt, "at most": kind.le}
            said = (f"{word} {math.floor(n):,}" for word, n in bounds.items() if n is not None)
            return f"{noun} {' and '.join(said)}".strip()
        case inspect.VarTupleType(item_type=items):
            return f"a list in [brackets], each item {_allowed(items)}"
        case inspect.DictType(value_type=values):
            return f"a mapping whose values are {_allowed(values)}"
        case inspect.BoolType():
            return "true or false"
    return "text"
