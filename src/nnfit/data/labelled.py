"""New rows with their true targets, read in the terms of a fitted model."""

from pathlib import Path
from typing import Any

from pandas import DataFrame

from nnfit import config
from nnfit.data.assembly import Labelled, labelled_table
from nnfit.data.dataset import Rows
from nnfit.data.images.loading import ImageEncoder, class_folders, labelled, passed_over
from nnfit.spec import Target

__all__ = ["Labelled", "read_labelled"]


def read_labelled(
    encoder: Any,
    targets: tuple[Target, ...],
    path: Path,
    layout: config.Layout | None = None,
    weight: config.Column | None = None,
) -> Labelled:
    """The rows of a table, or the images in a folder per class."""
    if not isinstance(encoder, ImageEncoder):
        return labelled_table(encoder, targets, path, layout or config.Layout(), weight)
    paths, labels = labelled(class_folders(path, "input"), targets[0].classes, "input")
    frame = DataFrame({"path": map(str, paths)})
    rows = Rows(encoder.files(paths), labels, originals=encoder.originals(frame))
    return Labelled(frame, rows, {}, passed_over(path, paths))
