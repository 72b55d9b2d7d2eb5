"""Users' own tables: from a file as it was saved to encoded rows."""

from pandas import DataFrame

from nnfit import config
from nnfit.data.dataset import Dataset
from nnfit.data.tables.columns import Column
from nnfit.data.tables.encoder import TableEncoder
from nnfit.data.tables.inputs import Inputs
from nnfit.data.tables.scaler import TableScaler

__all__ = ["Column", "TableEncoder", "TableScaler", "load"]


def load(options: config.Data, frame: DataFrame | None = None) -> Dataset:
    """The table in `frame`, or else in the file `options.path`."""
    from nnfit.data.assembly import load_table  # which is built on this package

    return load_table(options, Inputs, frame)
