"""Importing and calling what a choice names, with any error of the user's code put plainly.

This is Hydra's `instantiate` for plain data, so that a stored model opens without Hydra.
"""

import inspect
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from nnfit.choices import parsed
from nnfit.errors import UserError

built_in = cache(pkgutil.resolve_name)  # for the paths in the tables of `choices`


def find(choice: str) -> Any:
    """Import the class or the function that a choice names."""
    # A console command does not look in the current folder. That may be someone else's run, so it
    # is added only for code that the user has named.
    is_known = choice.startswith(("torch.", "lightning.", "nnfit."))
    if not is_known and (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    with blaming(choice, "could not be imported"):
        return pkgutil.resolve_name(parsed(choice)[0])


def instantiate(choice: str, /, *leading: Any, **offered: Any) -> Any:
    """Call it with `leading`, its own arguments, and those of `offered` that it names."""
    kind, (path, own) = find(choice), parsed(choice)
    with blaming(choice, "could not be built"):
        own = {key: built(value) for key, value in own.items()}
        leading, signature = (*leading, *own.pop("_args_", ())), inspect.signature(kind)
        arguments = named_by(kind, offered) | own
        try:
            signature.bind(*leading, **arguments)
        except TypeError as error:
            supplied = f" nnfit can supply: {', '.join(offered)}." if offered else ""
            raise UserError(
                f"{path}({', '.join(signature.parameters)}) cannot be called: {error}.{supplied}"
            ) from None
        return kind(*leading, **arguments)


def bound(choice: str) -> Any:
    """What a choice names, with its own arguments filled in but not yet called."""
    return partial(find(choice), **{k: built(v) for k, v in parsed(choice)[1].items()})


def named_by(function: Any, offered: dict[str, Any]) -> dict[str, Any]:
    """Those of `offered` that are parameters of `function`."""
    names = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in names}


def built(value: Any) -> Any:
    """An argument, with each `_target_` in it called."""
    if isinstance(value, list):
        return [built(item) for item in value]
    if not isinstance(value, dict):
        return value
    items = {key: built(item) for key, item in value.items()}
    if "_target_" not in items:
        return items
    is_partial = items.pop("_partial_", False)
    call = partial(find(items.pop("_target_")), *items.pop("_args_", ()), **items)
    return call if is_partial else call()


@contextmanager
def blaming(choice: str, what: str) -> Iterator[None]:
    """Report any error of the user's code, with the last line of theirs that it passed."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        others = (sys.prefix, sys.base_prefix, str(Path(__file__).parent), "<")
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(others)]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"{choice.partition(' ')[0]} {what}{place}: {cause}") from None
