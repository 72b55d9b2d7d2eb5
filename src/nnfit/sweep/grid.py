"""Counting a grid before it is laid out."""

import math
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, RangeSweep

from nnfit.errors import UserError

MOST_JOBS = 50_000


def check_size(arguments: Sequence[str]) -> None:
    overrides = OverridesParser.create().parse_overrides(list(arguments))
    sizes = {override.get_key_element(): _size(override) for override in overrides}
    if (jobs := math.prod(sizes.values())) > MOST_JOBS:
        raise UserError(f"This grid has {jobs:,} jobs, and the limit is {MOST_JOBS:,}.")
    if jobs == 0:
        raise UserError(f"{min(sizes, key=sizes.__getitem__)} has no values, so there are no jobs.")


def _size(override: Override) -> int:
    if override.is_interval_sweep():
        raise UserError(
            f"{override.input_line} is a range to search, not a grid. Add hydra/sweeper=optuna."
        )
    match value := override.value():
        case ChoiceSweep():
            return len(value.list)
        case RangeSweep(start=float() | int() as start, stop=float() | int() as stop, step=step):
            if not step or not math.isfinite(count := (stop - start) / step):
                raise UserError(f"{override.input_line} never ends.")
            return max(math.ceil(count), 0)
    return 1
