"""The former home of `nnfit.data.grouping.row_times`."""

from pandas import DataFrame
from torch import Tensor

from nnfit import config
from nnfit.data import grouping
from nnfit.data.tables.survey import Survey


def row_times(frame: DataFrame, options: config.Data) -> Tensor | None:
    return grouping.row_times(Survey(frame, options))
