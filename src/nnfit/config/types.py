"""The ranges of settings, and the base of every section of the config."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1, le=10**9)]
Width = Annotated[int, Meta(ge=1, le=16_384)]
Widths = Annotated[tuple[Width, ...], Meta(min_length=1, max_length=256)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Fraction = Annotated[float, Meta(gt=0, lt=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass
