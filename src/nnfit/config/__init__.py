"""What a run is asked to do: the typed schema, and Hydra's side of arriving at it."""

from nnfit.config.data import Column, ColumnKind, Data
from nnfit.config.schema import Config, Validation, check

__all__ = ["Column", "ColumnKind", "Config", "Data", "Validation", "check"]
