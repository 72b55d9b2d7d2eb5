"""A grid of jobs: counting it, laying it out and launching it."""

import math
from collections.abc import Sequence
from itertools import product

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, RangeSweep
from hydra.plugins.launcher import Launcher

from nnfit.errors import UserError

MOST_JOBS = 50_000


def lay_out(arguments: Sequence[str], loader: ConfigLoader) -> list[Sequence[str]]:
    """Each job's overrides, in the order of Hydra's basic sweeper."""
    check_size(arguments)
    lines = {}
    for each in OverridesParser.create(loader).parse_overrides(list(arguments)):
        key = each.get_key_element()
        swept = each.sweep_string_iterator() if each.is_sweep_override() else ()
        lines[key] = [f"{key}={value}" for value in swept] or [str(each.input_line)]
    return [list(job) for job in product(*lines.values())]


def launch_grid(jobs: list[Sequence[str]], launcher: Launcher, size: int | None) -> list[float]:
    """Train the jobs in batches of `size`, all of them even if one fails, and give their losses."""
    if size is not None and (type(size) is not int or size < 1):
        raise UserError(f"hydra.sweeper.max_batch_size={size} is not allowed. Give 1 or more.")
    size = size or len(jobs)
    batches = [launcher.launch(jobs[at : at + size], at) for at in range(0, len(jobs), size)]
    return [job.return_value for batch in batches for job in batch]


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
