"""What opening or resuming a folder may do without being asked to.

A folder may be someone else's, and much can run code: a flag, a `_target_` or `model.source`, a
mapping or an interpolation that sets one, an option that is a path to a config file, and most of
Hydra's own settings. So this lists what cannot.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from nnfit.choices import BUILT_IN, is_code, paths_of
from nnfit.errors import UserError
from nnfit.recipe import Architecture

_OWN = {path for pairs in BUILT_IN.values() for _, path in pairs}
_TORCH = re.compile(r"torch\.(nn|optim|optim\.lr_scheduler)\.[A-Z]\w*")
_HARMLESS = re.compile(
    r"""
    \+{0,2}(?!.*_target_|model\.source)(?:
        (?:(?!hydra|resume)\w+|hydra/launcher|hydra/sweeper) = [\w,()=\[\]\ ]*
      | (?:trainer|callbacks|logger) \. [\w.]+ = [\w.,:()+\-\ ]*(?<!\.\.)  # not a path to write to
      | (?!hydra|trainer|callbacks|logger)\w+ \. [\w.\-]+ = [^$]*
      | hydra\.(?:launcher|sweeper)\.\w+ = (?:[\d.]+|true|false|null)
    )
    """,
    re.VERBOSE | re.DOTALL,
)


def is_built_in(path: str) -> bool:
    """Whether it is one of nnfit's choices, or one of torch's layers, optimizers or schedulers."""
    return path in _OWN or bool(_TORCH.fullmatch(path))


def is_harmless(override: str) -> bool:
    if named := re.fullmatch(r"\+{0,2}(\w+)\._target_=(.*)", override):
        paths = named[2].split(",")
        return named[1] in BUILT_IN and all(path == "null" or is_built_in(path) for path in paths)
    return bool(_HARMLESS.fullmatch(override))


def require_named(run: Path, designs: Iterable[Architecture], named: str | None) -> None:
    """Refuse to build stored networks whose code is not among `named`, paths joined by commas."""
    keys: dict[str, str] = {}
    for design in designs:
        for key, choice in (
            ("model.source", design.source),
            ("activation._target_", design.activation),
        ):
            if choice and (is_code(choice) or choice == design.source):
                keys |= dict.fromkeys(paths_of(choice), key)
    trusted = [path.strip() for path in (named or "").split(",")]
    if unnamed := [path for path in keys if path not in trusted and not is_built_in(path)]:
        raise UserError(
            f"{run} uses {' and '.join(unnamed)}, and opening it runs that code. If you trust it, "
            f"add {' '.join(f'{keys[path]}={path}' for path in unnamed)}, or source= in nnfit.load."
        )
