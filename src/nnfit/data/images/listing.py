"""A table that lists image files, with or without their targets."""

from pathlib import Path

import torch
from msgspec.structs import replace
from pandas import DataFrame
from torch import Tensor

from nnfit import config
from nnfit.data.assembly import Labelled, labelled_table
from nnfit.data.dataset import Encoder
from nnfit.data.fields import Fields, assign, free_columns
from nnfit.data.images.locating import DERIVED, RIVAL, Locator, count_found, file_names
from nnfit.data.images.pixels import is_image
from nnfit.data.tables import TableEncoder
from nnfit.data.tables.cells import Floats, sample
from nnfit.data.tables.labels import read_labels
from nnfit.data.tables.layout import Hints, headerless, listing, match_name
from nnfit.data.tables.reading import blaming, read_table, stream_table
from nnfit.data.tables.survey import Survey
from nnfit.data.tables.targets import target_names
from nnfit.errors import UserError
from nnfit.spec import Target

SAMPLE = 200  # cells of a column that are tried as file names


class Listing(Encoder, frozen=True):
    """Reads one table for its files alone, so a row is encoded as no values at all."""

    fields: Fields
    path: str

    @property
    def table(self) -> TableEncoder:
        return self.fields.table

    def encode(self, frame: DataFrame) -> Tensor:
        return torch.empty(len(frame), 0)

    def originals(self, frame: DataFrame) -> list[str]:
        return Locator(Path(self.path)).files(*self.fields.cells(frame))


class ListedImages:
    """The `Roles` of a training table. By default the target is the only other column."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.path = survey, Path(survey.options.path or "").expanduser()
        targets = survey.named("target")
        free = [name for name in _named_columns(survey.frame) if name in free_columns(survey)]
        free = [name for name in free if name not in targets]
        (image,) = survey.named("image") or [file_column(survey.frame[free], self.path)]
        others = [name for name in free if name not in (image, *survey.named("group"))]
        if not targets and not others:
            raise UserError("The table has file names, and needs a target beside them.")
        self.targets = others if len(others) == 1 and not targets else target_names(survey)
        self.fields = assign(survey, {"image": image}, self.targets)

    def encode(self, targets: tuple[Target, ...], answers: Floats) -> tuple[Listing, Tensor]:
        encoder = Listing(self.fields, str(self.path))
        return encoder, encoder.encode(self.survey.frame)


def with_header_settled[AnyLayout: config.Layout](path: Path, layout: AnyLayout) -> AnyLayout:
    """Among labels alone a first row passes for a header, but no column is called cat.jpg."""
    if layout.header is not None:
        return layout
    names = next(stream_table(path, layout, Hints())).columns
    return replace(layout, header=False) if any(is_image(Path(n)) for n in names) else layout


def listed_files(path: Path, layout: config.Layout, column: str | None) -> tuple[DataFrame, str]:
    """A later table, and its column of file names. `column` is that of the training table."""
    hints = Hints((column,) if column else ())
    frame = read_table(path, with_header_settled(path, layout), hints)
    if column and not headerless(list(frame)) and (known := match_name(column, list(frame))):
        return frame, known
    with blaming(path):
        return frame, file_column(frame[_named_columns(frame)], path)


def labelled_listing(
    column: str | None,
    targets: tuple[Target, ...],
    path: Path,
    layout: config.Layout,
    weight: config.Column | None,
    time: config.Column | None = None,
) -> Labelled:
    """The files of a later table that have a target."""
    frame, column = listed_files(path, layout, column)
    others = frame[_named_columns(frame)].drop(columns=column, errors="ignore")
    if len(targets) == 1:
        targets = (replace(targets[0], name=_target_column(others, targets[0])),)
    fields = Fields((column,), tuple(frame), tuple(target.name for target in targets))
    layout = with_header_settled(path, layout)
    return labelled_table(Listing(fields, str(path)), targets, path, layout, weight, time)


def file_column(frame: DataFrame, path: Path) -> str:
    """The column of the table at `path` that names images, as suffixes or a search show."""
    names = {name: [*{*file_names(sample(frame[name], SAMPLE))}] for name in frame}
    counts = {name: sum(is_image(Path(cell)) for cell in cells) for name, cells in names.items()}
    if not any(counts.values()):
        locator = Locator(path)
        counts = {name: count_found(locator.search(cells)) for name, cells in names.items()}
    if not (most := max(counts.values(), default=0)):
        raise UserError(
            f"None of its columns ({listing(list(frame))}) names images in "
            f"{path.parent.absolute()} or a folder near it."
        )
    rivals = [name for name, count in counts.items() if count >= RIVAL * most]
    rivals = [name for name in rivals if not DERIVED.search(name)] or rivals
    if len(rivals) > 1:
        raise UserError(
            f"Several columns could name the images: {listing(rivals)}. In training, choose one "
            "with data.image. Later tables need a column of that name, or only one such column."
        )
    return rivals[0]


def _named_columns(frame: DataFrame) -> list[str]:
    """All but the index that pandas and R write."""
    index = () if headerless(list(frame)) else ("column_1", "Unnamed: 0")
    return [name for name in frame if name not in index]


def _target_column(frame: DataFrame, target: Target) -> str:
    """The target's own name or, since class folders give none, the only column of its classes."""
    if match_name(target.name, list(frame)) or not target.classes:
        return target.name
    cells = {name: read_labels(sample(frame[name]), target.classes) for name in frame}
    fitting = [name for name, codes in cells.items() if (codes >= 0).sum() > len(codes) / 2]
    return fitting[0] if len(fitting) == 1 else target.name
