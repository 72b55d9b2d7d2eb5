"""What every data source hands over, and the two stages between a user's file and a network.

An `Encoder` turns the user's rows into a tensor and keeps their units. A `Scaler` holds all that is
learned from the values, so each fold fits its own on its training rows alone.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

import torch
from msgspec import Struct
from torch import Tensor, nn

from nnfit.config import Layout
from nnfit.spec import Images, Inputs, Pairs, Spec, Target

if TYPE_CHECKING:
    from pandas import DataFrame

TOKENS_AT_ONCE = 8192


class Store(Protocol):
    """Encoded inputs, fetched by row number: a tensor, or something that streams from disk."""

    def __getitem__(self, rows: Tensor, /) -> Tensor: ...

    def __len__(self) -> int: ...


class Scaler(nn.Module):
    """Encoded inputs -> the network's inputs, as `Spec.inputs` describes them.

    What it learns lives in buffers. In training mode it may also augment, from torch's global RNG.
    """

    def fit(self, inputs: Store, rows: Tensor) -> None:
        """Learn from `inputs[rows]`."""

    def forward(self, x: Tensor) -> Tensor:
        return x

    def unfamiliar(self, x: Tensor) -> Tensor:
        """Which encoded rows lie outside what `fit` saw: (B, ...) -> (B,)."""
        return torch.zeros(len(x), dtype=torch.bool)

    def unfamiliar_cells(self, x: Tensor) -> Tensor:
        """Which cells of a table's encoded rows lie outside what `fit` saw: (B, C) -> (B, C)."""
        return self.unfamiliar(x)[:, None].expand_as(x)


class Encoder(Struct, frozen=True, tag=True):
    """How a source reads a user's rows. It is plain data, and is saved with the model."""

    @property
    def inputs(self) -> Inputs:
        raise NotImplementedError

    @property
    def plain(self) -> Encoder:
        """The one for a network from scratch. A pretrained backbone's encoder wraps it."""
        return self

    def from_plain(self, rows: Rows) -> Rows:
        """Rows that `plain` has encoded, as this one encodes them."""
        return rows

    def front(self) -> nn.Module:
        """The part of `encode` that an export holds too: a frozen backbone."""
        return nn.Identity()

    def save_files(self, run: Path) -> None:
        """Write into a run's folder whatever it needs beside its own fields."""

    def with_files_in(self, run: Path | None) -> Self:
        """An encoder that finds those files in `run`, or that names no path if that is None."""
        return self

    @property
    def lone_input(self) -> str | None:
        """The input's name if there is only one and it is a number, so the fit can be drawn."""
        return None

    @property
    def kinds(self) -> list[tuple[str, str]]:
        """If encoded rows are a table: each column's name, and whether it holds a "number", a
        "category", a "date" or a "time"."""
        return []

    @property
    def identifiers(self) -> list[str]:
        """The inputs of which a held-out score assumes values that were trained on: a rating's
        user and item, or the category with the most levels."""
        if isinstance(self.inputs, Pairs):
            return ["user", "item"]
        names = [name for name, kind in self.kinds if kind == "category"]
        sizes = dict(zip(names, getattr(self.inputs, "categories", ()), strict=False))
        return [max(sizes, key=sizes.__getitem__)] if max(sizes.values(), default=0) > 3 else []

    def without_trend(self, name: str) -> Self:
        """An encoder whose networks see only the cycles of this date column."""
        raise NotImplementedError

    def sketch(self, inputs: Store, rows: Tensor) -> Tensor | None:
        """A few numbers for each row, between which near copies lie close: a table's ranks, or an
        image's thumbnail. None where rows have no such distance."""
        if self.inputs.is_light:
            columns = inputs[rows].T.nan_to_num(torch.inf).contiguous()
            ordered = columns.sort().values
            sides = [torch.searchsorted(ordered, columns, right=right) for right in (False, True)]
            return (sides[0] + sides[1] - len(rows)).T / len(rows)
        if not isinstance(self.inputs, Images):
            return None
        pieces = (inputs[part].float() for part in rows.split(256))
        return torch.cat([nn.functional.adaptive_avg_pool2d(x, 8).flatten(1) - 128 for x in pieces])

    def in_words(self, row: Tensor) -> str:
        """One encoded row as a report shows it, where the rows have no `originals`."""
        return f"{self.lone_input} = {float(row[0]):.6g}" if self.lone_input else ""

    def picture(self, original: str) -> bytes | None:
        """A small JPEG of one of `Rows.originals` for a report, if it stands for an image."""
        return None

    def originals(self, frame: DataFrame) -> list[str] | None:
        """The `Rows.originals` of a frame that `encode` takes, if its rows have such."""
        return None

    def scaler(self) -> Scaler:
        """A new scaler, not yet fitted, whose buffers already have their final shapes."""
        raise NotImplementedError

    def read(self, path: Path, layout: Layout | None = None) -> Iterator[DataFrame]:
        """The rows to predict, in order, in pieces of bounded size, as `predict` echoes them."""
        raise NotImplementedError

    def encode(self, frame: DataFrame) -> Tensor:
        """One encoded row per row of `frame`, which comes from `read` or from the user."""
        raise NotImplementedError


@dataclass(frozen=True)
class Rows:
    inputs: Store  # (N, ...)
    targets: Tensor  # (N, len(targets)) float64: values in the user's units, or class indices
    weights: Tensor | None = None  # (N,) float64; none: every row counts alike
    originals: Sequence[str] | None = None  # what each row was encoded from: a text, or a file

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def are_counted(self) -> bool:
        """Whether the weights are small whole numbers, and so stand for repeated rows."""
        weights = self.weights
        return weights is not None and bool(weights.mean() <= 10 and not weights.frac().any())

    def subset(self, kept: Tensor) -> Rows:
        """The rows for which `kept`, (N,) booleans, holds."""
        rows = kept.nonzero()[:, 0]
        inputs = self.inputs[rows] if isinstance(self.inputs, Tensor) else _Some(self.inputs, rows)
        originals = self.originals and [self.originals[row] for row in rows.tolist()]
        return Rows(inputs, self.targets[rows], _picked(self.weights, rows), originals)

    def followed_by(self, other: Rows) -> Rows:
        """These rows and then the others, with the shorter texts padded."""
        inputs = [rows.inputs[torch.arange(len(rows))] for rows in (self, other)]
        width = max(each.shape[-1] for each in inputs)
        weights = [torch.ones(len(r)) if r.weights is None else r.weights for r in (self, other)]
        return Rows(
            torch.cat([nn.functional.pad(each, (0, width - each.shape[-1])) for each in inputs]),
            torch.cat([self.targets, other.targets]),
            None if self.weights is None else torch.cat(weights),
            self.originals and [*self.originals, *(other.originals or ())],
        )


@dataclass(frozen=True)
class _Some:
    """Some rows of a store that streams."""

    store: Store
    rows: Tensor

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self.store[self.rows[rows]]

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True, eq=False)
class Dataset:
    encoder: Encoder
    targets: tuple[Target, ...]
    rows: Rows
    test: Rows | None = None
    groups: Tensor | None = None  # (N,) integers; a group is never split across folds
    times: Tensor | None = None  # (N,) validation then holds out the latest rows
    held_out: Tensor | None = None  # (N,) booleans: the validation rows, if the user chose them
    held_out_from: str = ""  # the name of their file or folder
    # Columns that the user did not name, but that may tie rows together, by name. The split uses
    # one only where the rows show that it does.
    identifiers: dict[str, Tensor] = field(default_factory=dict)  # (N,) codes, NaN for a gap
    dates: dict[str, Tensor] = field(default_factory=dict)  # (N,) days since 1970, NaN for a gap
    lines: Tensor | None = None  # (N,) each row's number in its file, as an editor shows it
    scale_targets: bool = True
    # For fine-tuning: the earlier run's center and scale, and a change to each fitted scaler.
    target_scaling: tuple[Tensor, Tensor] | None = None
    adapt_scaler_: Callable[[Scaler], None] | None = None
    plot_range: tuple[float, float] | None = None  # of a lone input; by default its extent
    columns: list[tuple[str, str]] = field(default_factory=list)  # (column, how it was taken)
    notes: list[str] = field(default_factory=list)
    encoding_notes: list[str] = field(default_factory=list)  # that hold for this encoder alone

    @property
    def spec(self) -> Spec:
        return Spec(self.encoder.inputs, self.targets)

    def numbers(self, rows: Tensor) -> dict[str, Tensor]:
        """A table's numeric input columns by name, with NaN for a gap."""
        kinds = self.encoder.kinds
        columns = zip(kinds, self.rows.inputs[rows].T, strict=True) if kinds else ()
        return {name: values for (name, kind), values in columns if kind == "number"}

    def row_name(self, row: int) -> str:
        """Where the user finds a row."""
        name = f"row {row + 1 if self.lines is None else int(self.lines[row])}"
        is_given = self.held_out_from and self.held_out is not None and self.held_out[row]
        return f"{name} of {self.held_out_from}" if is_given else name

    def subset(self, kept: Tensor) -> Self:
        """The rows for which `kept`, (N,) booleans, holds."""
        return replace(
            self,
            rows=self.rows.subset(kept),
            groups=_picked(self.groups, kept),
            times=_picked(self.times, kept),
            held_out=_picked(self.held_out, kept),
            lines=_picked(self.lines, kept),
            identifiers={name: codes[kept] for name, codes in self.identifiers.items()},
            dates={name: days[kept] for name, days in self.dates.items()},
        )

    def checksum(self, description: bytes) -> str:
        """Of `description` and then every value."""
        crc = zlib.crc32(description)
        sets = [
            (rows.inputs, rows.targets, rows.weights) for rows in (self.rows, self.test) if rows
        ]
        for values in chain(*sets, (self.groups, self.times)):
            if isinstance(values, Tensor):
                crc = zlib.crc32(values.contiguous().numpy().data, crc)
            for path in getattr(values, "paths", ()):  # images that stream are not read for this
                crc = zlib.crc32(f"{path.name!a}{path.stat().st_size}".encode(), crc)
        return f"{len(self.rows)}:{crc:08x}"


def in_batches(inputs: Store, rows: Tensor, kind: Inputs) -> tuple[Iterator[Tensor], Tensor]:
    """`inputs[rows]` in pieces for a network that is not training, and the index that puts their
    results in the order of `rows`. Texts of like length share a piece, without spare padding."""
    if not kind.is_padded or len(rows) <= kind.rows_at_once:
        return (inputs[part] for part in rows.split(kind.rows_at_once)), torch.arange(len(rows))
    lengths = torch.cat([inputs[part].count_nonzero(dim=1) for part in rows.split(4096)])
    lengths, order = lengths.clamp(min=1).sort(stable=True)
    # Within a piece lengths are within about a quarter, and add up to about TOKENS_AT_ONCE.
    keys = lengths.cumsum(dim=0) // TOKENS_AT_ONCE + (3 * lengths.clamp(min=8).log2()).long()
    sizes = keys.unique_consecutive(return_counts=True)[1].tolist()
    pieces = zip(rows[order].split(sizes), lengths.split(sizes), strict=True)
    return (inputs[part][:, : int(own[-1])] for part, own in pieces), order.argsort()


def _picked(values: Tensor | None, rows: Tensor) -> Tensor | None:
    return None if values is None else values[rows]
