"""What a run is asked to do: the typed schema, and Hydra's side of arriving at it."""

from nnfit.config.checking import check
from nnfit.config.data import LAYOUT_KEYS, Column, ColumnKind, Data, Layout
from nnfit.config.schema import Config, ThresholdConfig, Validation

__all__ = [
    "LAYOUT_KEYS",
    "Column",
    "ColumnKind",
    "Config",
    "Data",
    "Layout",
    "ThresholdConfig",
    "Validation",
    "check",
]
