"""What a search may try: Hydra's sweep grammar, as Optuna's distributions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, Override, RangeSweep
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from nnfit.errors import UserError
from nnfit.sweep.grid import check_size

Point = Mapping[str, str | int | float]  # a value of each distribution, by its key


@dataclass(frozen=True)
class Dimension:
    distribution: BaseDistribution
    steps: Sequence[str] = ()  # of a range(), which is searched by position to keep its order

    def text(self, value: str | float) -> str:
        if self.steps:
            return self.steps[int(value)]
        if isinstance(bounds := self.distribution, FloatDistribution):
            # Five digits are finer than any search, and short enough to read and to type again.
            return repr(min(max(float(f"{value:.5g}"), bounds.low), bounds.high))
        return str(value)


class Space:
    def __init__(self, arguments: Sequence[str], loader: ConfigLoader) -> None:
        parsed = OverridesParser.create(loader).parse_overrides(list(arguments))
        self._overrides = {override.get_key_element(): override for override in parsed}
        swept = {key: each for key, each in self._overrides.items() if each.is_sweep_override()}
        self.seeds: list[dict[str, str]] = [{}]  # what the jobs of one trial differ in
        if seeds := swept.pop("seed", None):
            if seeds.is_interval_sweep():
                raise UserError("Seeds are averaged, not searched. List them: 'seed=range(3)'.")
            self.seeds = [{"seed": seed} for seed in _values(seeds)]
        if not swept:
            raise UserError(
                "There is nothing to search. Give a range, such as "
                "'optimizer.lr=tag(log,interval(1e-4,1e-1))' or 'model.width=choice(32,64)'."
            )
        self._dimensions = {key: _dimension(override) for key, override in swept.items()}
        self.distributions = {
            key: dimension.distribution for key, dimension in self._dimensions.items()
        }

    def settings(self, point: Point) -> list[dict[str, str]]:
        """The swept values of each job of a trial."""
        searched = {key: dimension.text(point[key]) for key, dimension in self._dimensions.items()}
        return [searched | seed for seed in self.seeds]

    def overrides(self, settings: Mapping[str, str]) -> list[str]:
        return [
            f"{key}={settings[key]}" if key in settings else str(override.input_line)
            for key, override in self._overrides.items()
        ]


def _dimension(override: Override) -> Dimension:
    value = override.value()
    tags: set[str] = getattr(value, "tags", set())
    if tags - ({"log"} if isinstance(value, IntervalSweep) else set()):
        raise UserError(f"{override.input_line}: the only tag is log, and only on an interval().")
    if isinstance(value, IntervalSweep):
        return Dimension(_interval(value, str(override.input_line)))
    values = _values(override)
    if isinstance(value, RangeSweep):
        return Dimension(IntDistribution(0, len(values) - 1), values)
    return Dimension(CategoricalDistribution(values))


def _interval(interval: IntervalSweep, line: str) -> BaseDistribution:
    low, high, log = interval.start, interval.end, "log" in interval.tags
    assert low is not None and high is not None
    if not 0 < float(high) - float(low) < math.inf:
        raise UserError(f"{line} needs two finite ends, the lower one first.")
    if log and low <= 0:
        raise UserError(f"{line} is on a log scale, so it must start above 0.")
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log=log)
    return FloatDistribution(low, high, log=log)


def _values(override: Override) -> list[str]:
    check_size([str(override.input_line)])
    if isinstance(value := override.value(), ChoiceSweep | RangeSweep):
        value.shuffle = False  # a resumed search must meet them in the same order
    if values := list(dict.fromkeys(override.sweep_string_iterator())):
        return values
    raise UserError(f"{override.input_line} matches nothing.")
