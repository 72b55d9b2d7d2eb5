"""`resume=DIR`: the command line that started a folder, as far as it can be trusted."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from nnfit.cli.arguments import CommandLine
from nnfit.config.quoting import quote, unquoted
from nnfit.errors import UserError
from nnfit.runs.files import damaged
from nnfit.runs.folder import LAUNCH, read_launch

PLACING = ("resume", "hydra.run.dir", "hydra.sweep.dir")


def resumption(line: CommandLine) -> CommandLine:
    """With resume=DIR, the line that continues that folder. Otherwise `line` itself."""
    places, others = {}, []
    for override in line.overrides:
        key, _, value = override.lstrip("+").partition("=")
        if key in PLACING:
            places[key] = value
        else:
            others.append(override)
    if places.get("resume", "null") == "null":
        return line
    folder = _path(places["resume"])
    launch = read_launch(folder)
    if launch.from_frame:
        raise UserError(
            f"{folder} was trained by nnfit.fit on a DataFrame, which is not stored, so it cannot "
            "be resumed. Call nnfit.fit again."
        )
    new = [f"{key}={value}" for key, value in places.items() if _path(value) != folder]
    line = replace(line, flags=line.flags | {"multirun": launch.multirun})
    if any(stored.startswith("-") for stored in launch.overrides):
        raise damaged(folder / LAUNCH)
    known = dict(zip(launch.overrides, line.protect(launch.overrides), strict=True))
    typed = line.protect(others)
    new += [override for override in typed if override not in known.values()]
    if new:
        raise UserError(f"A run resumes with the settings it began with. Leave out {new[0]}.")
    named = {*typed, *(launch.flags if "config_dir" in line.flags else ())}
    unnamed = [each for each in launch.risky if named.isdisjoint({each, known.get(each)})]
    if unnamed:
        raise UserError(
            f"{folder} was started with settings that can run code. If you trust them, add: "
            f"{shlex.join(unnamed)}"
        )
    place, key = quote(str(folder)), "hydra.sweep.dir" if launch.multirun else "hydra.run.dir"
    overrides = [*launch.overrides, f"resume={place}", f"{key}={place}"]
    return replace(line, overrides=overrides)


def _path(value: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(unquoted(value))))  # noqa: PTH111 (never raises)
