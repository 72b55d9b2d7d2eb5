"""Which stored settings a resumed run may take without being asked to.

A folder may be someone else's, and much can run code: a flag, `model.source`, a mapping or an
interpolation that sets it, an option that is a path to a config file, and most of Hydra's own
settings. So this lists what cannot.
"""

import re

from nnfit.config import Config

_SECTIONS = "|".join(name for name in Config.__struct_fields__ if name != "resume")
_HARMLESS = re.compile(
    rf"""
    \+{{0,2}}(?:
        (?:{_SECTIONS}|experiment|hydra/launcher|hydra/sweeper) = [\w,()=\ ]*
      | (?!model\.source) (?:{_SECTIONS}) \. [\w.\-]+ = [^$]*
      | hydra\.(?:launcher|sweeper)\.\w+ = (?:[\d.]+|true|false|null)
    )
    """,
    re.VERBOSE,
)


def is_harmless(override: str) -> bool:
    return bool(_HARMLESS.fullmatch(override))
