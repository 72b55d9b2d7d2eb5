"""The `data` section of the config."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from nnfit.config.types import Count, Positive, Section

Column = str | int  # a name, or a position counted from 1
ColumnKind = Literal["number", "category", "date"]


class Data(Section, frozen=True):
    """Where the rows are and how to read them. A source uses the keys that concern it."""

    name: str
    path: str | None = None
    test_path: str | None = None
    target: Column | tuple[Column, ...] | None = None
    batch_size: Count | None = None
    input_scale: Positive = 0.1
    # Tables
    task: Literal["auto", "regression", "classification"] = "auto"
    inputs: tuple[Column, ...] | Column | None = None
    drop: tuple[Column, ...] | Column = ()
    types: dict[Any, ColumnKind] = {}
    missing: tuple[str | float, ...] | str | float | None = None
    sheet: Column | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    encoding: str | None = None
    standardize: bool = True
    group: Column | None = None
    time: Column | None = None
    # Images, text and ratings
    size: Annotated[int, Meta(ge=8, le=1024)] | None = None
    augment: bool = True
    text: Column | None = None
    user: Column | None = None
    item: Column | None = None
