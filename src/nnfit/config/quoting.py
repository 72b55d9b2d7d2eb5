"""Keeping the user's paths and column names out of Hydra's override grammar."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from nnfit.errors import UserError

DATA_PATHS = ("data.path", "data.val_path", "data.test_path")
PATHS = (*DATA_PATHS, "model.start_from", "resume", "hydra.run.dir", "hydra.sweep.dir")
COLUMNS = (
    "data.image",
    "data.text",
    "data.user",
    "data.item",
    "data.group",
    "data.time",
    "data.sheet",
    "data.weight",
)
COLUMN_LISTS = ("data.target", "data.inputs", "data.drop", "data.missing", "model.freeze")
MARKS = ("data.separator", "data.decimal")
_RESERVED = re.compile("null|true|false|inf|nan", re.IGNORECASE)


def quote(text: str) -> str:
    """`text` as a value that Hydra's override grammar, and then OmegaConf, read back unchanged."""
    if text == "???":  # OmegaConf's mark for a missing value, which has no escape
        return "\"${oc.select:nothing,'???'}\""
    if re.fullmatch(r"[A-Za-z_/][\w/.-]*", text, re.ASCII) and not _RESERVED.fullmatch(text):
        return text
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + m[2].replace("'", "\\'"), text) + "'"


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
    if equals and re.fullmatch(r"(?!hydra\.)[\w.]+\._target_", name):
        return f"++{name}={value}"  # whether or not the chosen option's file has one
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
    number = r"-?(0|[1-9]\d*)(\.\d+)?" if name == "data.missing" else r"-?[1-9]\d*"
    if _is_quoted(value) or (name not in PATHS and re.fullmatch(number, value, re.ASCII)):
        return value
    return quote(str(Path(value).expanduser()) if name in PATHS and value[:2] == "~/" else value)


def _is_quoted(value: str) -> bool:
    """Whether it is one quoted string. `'a','b'` is two."""
    return bool(re.fullmatch(r"""(['"])(\\.|(?!\1)[^\\])*\1""", value, re.DOTALL))
