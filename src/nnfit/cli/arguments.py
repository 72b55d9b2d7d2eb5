"""Reading a command line, before Hydra does."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn, Self

from nnfit.config.quoting import protected, unquoted
from nnfit.errors import UserError

# Hydra's flags that exclude one another.
MODES = ("run", "multirun", "cfg", "info", "shell_completion")


@dataclass(frozen=True)
class CommandLine:
    """What follows `nnfit train`. Hydra itself takes no flag between two overrides."""

    overrides: list[str]
    flags: dict[str, str | bool]  # by Hydra's names for them, such as `config_dir`

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self:
        from nnfit.config.app import argument_parser  # the other commands need no Hydra

        def refuse(message: str) -> NoReturn:
            raise UserError(f"{message}. Settings are written KEY=VALUE; see nnfit train --help.")

        parser = argument_parser()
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
        # Hydra meets each of these with a traceback.
        if "experimental_rerun" in self.flags:
            raise UserError("--experimental-rerun is not supported. Use resume=DIR.")
        if "shell_completion" in self.flags and not self.overrides:
            raise UserError("--shell-completion needs a shell, as in install=bash.")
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
    """KEY=VALUE pairs, taken literally, for the commands that need no Hydra.

    Every class that the user names, as `model.source` or any `_target_`, is listed under
    `model.source`, joined by commas.
    """
    given: dict[str, str] = {}
    classes = []
    for argument in arguments:
        key, _, value = argument.partition("=")
        key = "model.source" if key.endswith("._target_") else key
        if key not in (*required, *optional) or not value:
            keys = ", ".join(f"{key}=" for key in (*required, *optional))
            raise UserError(f"{argument} is not understood. Write KEY=VALUE, with one of: {keys}")
        if key == "model.source":
            classes.append(unquoted(value))
            value = ",".join(classes)
        elif key in given:
            raise UserError(f"{key}= is given twice, as {given[key]} and {value}. Give one.")
        given[key] = unquoted(value)
    if missing := [f"{key}=" for key in required if key not in given]:
        raise UserError(f"This command needs: {', '.join(missing)}")
    return given
