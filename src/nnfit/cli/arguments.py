"""Reading a command line, before Hydra does."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

from nnfit.errors import UserError

PATHS = (
    "data.path", "data.test_path", "model.start_from", "resume", "hydra.run.dir", "hydra.sweep.dir"
)  # fmt: skip
COLUMNS = ("data.text", "data.user", "data.item", "data.group", "data.time", "data.sheet")
COLUMN_LISTS = ("data.target", "data.inputs", "data.drop", "data.missing", "model.freeze")
MARKS = ("data.separator", "data.decimal")
MODES = (
    "run",
    "multirun",
    "cfg",
    "info",
    "shell_completion",
)  # Hydra's flags that exclude the rest


@dataclass(frozen=True)
class CommandLine:
    """What follows `nnfit train`. Hydra itself takes no flag between two overrides."""

    overrides: list[str]
    flags: dict[str, str | bool]  # by Hydra's names for them, such as `config_dir`

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self:
        from hydra._internal.utils import get_args_parser

        def refuse(message: str) -> NoReturn:
            raise UserError(f"{message}. Settings are written KEY=VALUE; see nnfit train --help.")

        parser = get_args_parser()
        parser.error = refuse  # type: ignore[method-assign]
        given = vars(parser.parse_intermixed_args(arguments))
        line = cls(given.pop("overrides"), {name: value for name, value in given.items() if value})
        if "config_dir" in line.flags and not os.path.isdir(given["config_dir"]):  # noqa: PTH112
            raise UserError(f"--config-dir {given['config_dir']} is not a folder.")
        return line

    @property
    def is_sweep(self) -> bool:
        return bool(self.flags.get("multirun")) or "hydra.mode=MULTIRUN" in self.overrides

    def protect(self, overrides: Sequence[str]) -> list[str]:
        return protected(overrides, self.is_sweep)

    def for_hydra(self) -> list[str]:
        # Hydra meets either of these with a traceback.
        if len(modes := [flag(name) for name in MODES if self.flags.get(name)]) > 1:
            raise UserError(f"{modes[0]} cannot go with {modes[1]}. Give one of them.")
        if "resolve" in self.flags and self.flags.keys().isdisjoint({"cfg", "help"}):
            raise UserError("--resolve prints a config. Add --cfg job.")
        flags = [
            flag(name) + ("" if value is True else f"={value}")
            for name, value in self.flags.items()
            if value
        ]
        return [*self.protect(self.overrides), *flags]


def flag(name: str) -> str:
    """How a flag is typed: `config_dir` -> `--config-dir`."""
    return f"--{name.replace('_', '-')}"


def options(
    arguments: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, str]:
    """KEY=VALUE pairs, taken literally, for the commands that need no Hydra."""
    given = {}
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key not in (*required, *optional) or not value:
            keys = ", ".join(f"{key}=" for key in (*required, *optional))
            raise UserError(f"{argument} is not understood. Write KEY=VALUE, with one of: {keys}")
        given[key] = unquoted(value)
    if missing := [f"{key}=" for key in required if key not in given]:
        raise UserError(f"This command needs: {', '.join(missing)}")
    return given


def protected(overrides: Sequence[str], sweeping: bool = False) -> list[str]:
    """Quote paths and column names, such as `CO(GT)`, that Hydra would read as its own grammar."""
    for override in overrides:
        if override.startswith("-") or re.search("[\0\ud800-\udfff]", override):
            raise UserError(f"{override!a} cannot be read as KEY=VALUE, in UTF-8.")
    return [_protected(override, sweeping) for override in overrides]


def unquoted(value: str) -> str:
    return value[1:-1] if _is_quoted(value) else value


def _protected(argument: str, sweeping: bool) -> str:
    key, equals, value = argument.partition("=")
    name = key.lstrip("+")
    if not equals or _is_quoted(value) or value == "null" or "${" in value:
        return argument
    if key.startswith("data.types"):
        return f"++{argument}"  # its keys are the user's columns, so none is there beforehand
    if name not in (*PATHS, *COLUMNS, *COLUMN_LISTS, *MARKS):
        return argument
    if sweeping and re.match(r"(choice|range|glob|sort|shuffle)\(", value):
        return argument
    if name in COLUMN_LISTS and value.startswith("[") and value.endswith("]"):
        return argument if sweeping and "],[" in value else f"{key}=[{_items(value[1:-1], name)}]"
    whole = name in (*MARKS, "resume") or name.startswith("hydra.")
    whole |= name in PATHS and os.path.exists(value)  # noqa: PTH110 (a long name is no error)
    return f"{key}={_items(value, name) if sweeping and not whole else _item(value, name)}"


def _items(values: str, name: str) -> str:
    items = re.findall(r"""\s*('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^,]+)""", values, re.DOTALL)
    return ",".join(_item(item.strip(), name) for item in items)


def _item(value: str, name: str) -> str:
    from nnfit.experiment.composing import quote

    number = r"-?(0|[1-9]\d*)(\.\d+)?" if name == "data.missing" else r"-?[1-9]\d*"
    if _is_quoted(value) or (name not in PATHS and re.fullmatch(number, value, re.ASCII)):
        return value
    return quote(str(Path(value).expanduser()) if name in PATHS and value[:2] == "~/" else value)


def _is_quoted(value: str) -> bool:
    """Whether it is one quoted string. `'a','b'` is two."""
    return bool(re.fullmatch(r"""(['"])(\\.|(?!\1)[^\\])*\1""", value, re.DOTALL))
