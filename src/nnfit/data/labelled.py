"""New rows with their true targets, read in the terms of a fitted model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nnfit import config
from nnfit.data.assembly import Labelled, labelled_table
from nnfit.data.images.files import FileEncoder, labelled_images
from nnfit.spec import Target

__all__ = ["Labelled", "read_labelled"]


def read_labelled(
    encoder: Any,
    targets: tuple[Target, ...],
    path: Path,
    layout: config.Layout | None = None,
    weight: config.Column | None = None,
) -> Labelled:
    """The rows of a table, the images that a table names, or those in a folder per class."""
    if not isinstance(encoder, FileEncoder):
        return labelled_table(encoder, targets, path, layout or config.Layout(), weight)
    found = labelled_images(encoder, targets, path, layout or config.Layout(), weight)
    return replace(found, rows=encoder.encoded(found.rows))
