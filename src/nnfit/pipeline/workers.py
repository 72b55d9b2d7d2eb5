"""The workers have moved to `nnfit.engines.workers`."""

from nnfit.engines.workers import Report, Work, spread_over, usable_cores

__all__ = ["Report", "Work", "spread_over", "usable_cores"]
