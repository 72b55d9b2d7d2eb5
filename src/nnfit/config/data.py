"""The `data` section of the config."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from nnfit.config.types import Count, Positive, Section
from nnfit.errors import UserError

Column = str | int  # a name, or a position counted from 1
ColumnKind = Literal["number", "category", "date", "text"]


class Layout(Section, frozen=True, kw_only=True):
    """How a table is written in its file. `None` leaves a setting to be read off the file."""

    sheet: Column | None = None
    header: bool | Count | None = None  # whether there is one, or the number of its line
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    encoding: str | None = None
    missing: tuple[str | float, ...] | str | float | None = None

    @classmethod
    def typed(cls, given: Mapping[str, str]) -> Self:
        """The layout that a command's `data.KEY=VALUE` arguments give. Other keys are ignored."""
        values: dict[str, Any] = {}
        for key in (key for key in LAYOUT_KEYS if key in given):
            name, text = key.removeprefix("data."), given[key]
            if name == "missing" and text.startswith("[") and text.endswith("]"):
                values[name] = [item.strip(" '\"") for item in text[1:-1].split(",") if item]
            elif name in ("sheet", "header") and text.isdecimal():
                values[name] = int(text)
            else:
                values[name] = {"true": True, "false": False, "null": None}.get(text.lower(), text)
            try:
                msgspec.convert({name: values[name]}, cls)
            except msgspec.ValidationError:
                raise UserError(f"{key}={text} is not allowed. {_ALLOWED[name]}") from None
        return msgspec.convert(values, cls)


LAYOUT_KEYS = tuple(f"data.{name}" for name in Layout.__struct_fields__)
PATH_KEYS = ("path", "val_path", "test_path")  # of `Data`
_ALLOWED = {
    "sheet": "Give the sheet's name, or its position counted from 1.",
    "header": "Give true, false, or the number of the line that holds the names.",
    "separator": "Give one character, or one of: tab, space, comma, semicolon.",
    "decimal": "Give a point or a comma.",
    "dayfirst": "Give true or false.",
    "encoding": "Give a name such as utf-8 or cp1252.",
    "missing": "Give a list such as [-200,ovf].",
}


class Data(Layout, frozen=True):
    """Where the rows are and how to read them. A source uses the keys that concern it."""

    name: str
    path: str | None = None
    val_path: str | None = None
    test_path: str | None = None
    target: Column | tuple[Column, ...] | None = None
    batch_size: Count | None = None
    input_scale: Positive = 0.1
    # Tables
    task: Literal["auto", "regression", "classification"] = "auto"
    inputs: tuple[Column, ...] | Column | None = None
    drop: tuple[Column, ...] | Column = ()
    types: dict[Any, ColumnKind] = {}
    standardize: bool = True
    outliers: Literal["drop", "keep"] = "drop"
    group: Column | None = None
    time: Column | None = None
    weight: Column | None = None
    # Images, text and ratings
    size: Annotated[int, Meta(ge=8, le=1024)] | None = None
    augment: bool = True
    image: Column | None = None
    text: Column | None = None
    length: Annotated[int, Meta(ge=1, le=16_384)] = 256  # tokens of a text that are read
    user: Column | None = None
    item: Column | None = None
