"""Reading a command line, before Hydra does."""

import re
from collections.abc import Sequence
from pathlib import Path

from nnfit.errors import UserError
from nnfit.runs.folder import read_launch

PATHS = (
    "data.path", "data.test_path", "model.start_from", "resume", "hydra.run.dir", "hydra.sweep.dir"
)  # fmt: skip
COLUMNS = ("data.text", "data.user", "data.item", "data.group", "data.time", "data.sheet")
COLUMN_LISTS = ("data.target", "data.inputs", "data.drop", "data.missing", "model.freeze")
MARKS = ("data.separator", "data.decimal")
# What could make Hydra or nnfit import code.
RUNS_CODE = re.compile(
    r"_target_|^\W*(model\.source|model=\{|hydra\.searchpath)|^-(?!m$|-multirun$)"
)


def options(
    arguments: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, str]:
    """KEY=VALUE pairs, taken literally, for the commands that need no Hydra."""
    given = {}
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key not in (*required, *optional) or not value:
            keys = ", ".join(f"{key}=" for key in (*required, *optional))
            raise UserError(f"{argument} is not understood. This command takes: {keys}")
        given[key] = value[1:-1] if _is_quoted(value) else value
    if missing := [f"{key}=" for key in required if key not in given]:
        raise UserError(f"This command also needs: {', '.join(missing)}")
    return given


def protected(arguments: Sequence[str]) -> list[str]:
    """Quote paths and column names, such as `CO(GT)`, that Hydra would read as its own grammar."""
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    return [_protected(argument, sweeping) for argument in arguments]


def resumption(arguments: list[str]) -> tuple[list[str], Path | None]:
    """With resume=DIR, the arguments that started that folder, and the place to run them from."""
    from nnfit.experiment.composing import quote, value_of

    typed = [argument for argument in arguments if argument.startswith("resume=")]
    if not typed or value_of(typed[-1]) is None:
        return arguments, None
    folder = Path(str(value_of(typed[-1]))).resolve()
    launch = read_launch(folder)
    others = [a for a in arguments if a not in (*typed, "-m", "--multirun")]
    if new := [argument for argument in others if argument not in launch.overrides]:
        raise UserError(f"A run resumes with the settings it began with. Leave out {new[0]}.")
    if risky := [
        line for line in launch.overrides if RUNS_CODE.search(line) and line not in others
    ]:
        raise UserError(f"Resuming {folder} runs code named by {risky[0]}. To allow it, add that.")
    place = quote(str(folder))
    tail = [f"hydra.sweep.dir={place}", "-m"] if launch.multirun else [f"hydra.run.dir={place}"]
    directory = Path(launch.directory)
    return [*launch.overrides, f"resume={place}", *tail], directory if directory.is_dir() else None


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
    whole |= name in PATHS and Path(value).exists()
    return f"{key}={_items(value, name) if sweeping and not whole else _item(value, name)}"


def _items(values: str, name: str) -> str:
    items = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)""", values)
    return ",".join(_item(item.strip(), name) for item in items)


def _item(value: str, name: str) -> str:
    from nnfit.experiment.composing import quote

    number = r"-?\d+(\.\d+)?" if name == "data.missing" else r"-?[1-9]\d*"
    if _is_quoted(value) or (name not in PATHS and re.fullmatch(number, value)):
        return value
    return quote(str(Path(value).expanduser()) if name in PATHS and value[:2] == "~/" else value)


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
