"""What a sweeper or a launcher checks before it starts."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import msgspec

from nnfit.errors import UserError


def require(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise UserError(f"This needs {package}. In a clone, run: pip install '.[{extra}]'")


def checked[T](options: Mapping[str, Any], kind: type[T], section: str) -> T:
    try:
        return msgspec.convert(options, kind)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).rstrip("`").partition(" - at `$.")
        where = f"{section}.{key}={options[key]}" if key in options else section
        raise UserError(f"{where} is not allowed: {cause}.".replace("`", "")) from None
