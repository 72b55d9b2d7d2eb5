"""The data sources by name. Each is imported when it is asked for, with the libraries it needs."""

from importlib import import_module
from typing import Any

import msgspec

from nnfit import config
from nnfit.data.dataset import Dataset, Encoder
from nnfit.errors import UserError

# data.name -> the module that has `load(options) -> Dataset`, and its encoder's class
SOURCES = {
    "thermometer": ("nnfit.data.thermometer", "ThermometerEncoder"),
    "table": ("nnfit.data.tables", "TableEncoder"),
    "images": ("nnfit.data.images.loading", "ImageEncoder"),
    "text": ("nnfit.data.text.loading", "TextEncoder"),
    "ratings": ("nnfit.data.ratings.loading", "RatingsEncoder"),
}


def load(options: config.Data) -> Dataset:
    if options.name not in SOURCES:
        raise UserError(f"data={options.name} is not known. Choose from: {', '.join(SOURCES)}.")
    dataset = import_module(SOURCES[options.name][0]).load(options)
    for key, honoured in (("group", dataset.groups), ("time", dataset.times)):
        if getattr(options, key) is not None and honoured is None:
            way = " To hold out images of your choice, give their folder as data.test_path."
            raise UserError(
                f"data.{key} names a column of a table, and data={options.name} has none to split "
                f"by. Leave it out.{way if options.name == 'images' else ''}"
            )
    return dataset


def decode_encoder(saved: dict[str, Any]) -> Encoder:
    """Only the classes listed above can be named by a file."""
    modules = {encoder: module for module, encoder in SOURCES.values()}
    return msgspec.convert(saved, getattr(import_module(modules[saved["type"]]), saved["type"]))
