"""Fits neural networks to data and tells the truth about the fit.

The public names are imported on first use, so that `import nnfit` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nnfit.errors import UserError

if TYPE_CHECKING:
    from nnfit.callbacks.diagnosis import Diagnosis
    from nnfit.callbacks.stats import ActivationStats
    from nnfit.datamodule import TableDataModule, ThermometerDataModule
    from nnfit.estimators import Classifier, Regressor
    from nnfit.inference.fitted import load
    from nnfit.module import FitModule
    from nnfit.pipeline.frames import fit

__all__ = [
    "ActivationStats",
    "Classifier",
    "Diagnosis",
    "FitModule",
    "Regressor",
    "TableDataModule",
    "ThermometerDataModule",
    "UserError",
    "fit",
    "load",
]

_HOMES = {
    "ActivationStats": "callbacks.stats",
    "Classifier": "estimators",
    "Diagnosis": "callbacks.diagnosis",
    "FitModule": "module",
    "Regressor": "estimators",
    "TableDataModule": "datamodule",
    "ThermometerDataModule": "datamodule",
    "fit": "pipeline.frames",
    "load": "inference.fitted",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nnfit' has no attribute {name!r}")
    return getattr(import_module(f"nnfit.{_HOMES[name]}"), name)
