"""Which image files there are, with their targets, groups and splits. No pixel is decoded here."""

import atexit
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from msgspec import structs
from pandas import DataFrame

from nnfit import config
from nnfit.data.assembly import Labelled, load_table, with_later_rows
from nnfit.data.dataset import Dataset, Encoder, Rows, Store
from nnfit.data.images import folders
from nnfit.data.images.listing import (
    ListedImages,
    Listing,
    labelled_listing,
    listed_files,
    with_header_settled,
)
from nnfit.data.images.locating import Locator, file_names
from nnfit.data.images.pixels import (
    SUFFIXES,
    find_files,
    holds_images,
    is_image,
    opens_as_image,
    subfolders,
    thumbnail,
)
from nnfit.data.synthetic import draw_shapes
from nnfit.data.tables.layout import listing, match_name
from nnfit.data.tables.reading import blaming
from nnfit.errors import UserError
from nnfit.spec import Target


class FileEncoder(Encoder, frozen=True, kw_only=True):
    """The base of encoders whose rows are image files. A subclass says in `store` what it makes
    of the files, and has `inputs` and a `scaler` to match."""

    column: str | None = None  # that held the file names, if they came in a table

    def store(self, paths: list[Path]) -> Store:
        """The encoded files, which may be decoded only when they are asked for."""
        raise NotImplementedError

    @property
    def rows_per_piece(self) -> int:
        """How many files `read` hands over at once."""
        return 256

    def read(self, path: Path, layout: config.Layout | None = None) -> Iterator[DataFrame]:
        """One image, those in a folder, or the rows of a table that names some."""
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        if path.is_dir() or is_image(path) or opens_as_image(path):
            paths = [*filter(is_image, find_files(path))] if path.is_dir() else [path]
            if not paths:
                raise UserError(f"{path} holds no images. These are read: {', '.join(SUFFIXES)}.")
            frame, column, files = DataFrame({"path": map(str, paths)}), "path", [*map(str, paths)]
            frame.attrs["notes"] = folders.passed_over(path, paths)
        else:
            frame, column = listed_files(path, layout or config.Layout(), self.column)
            with blaming(path):
                files = Locator(path).files(frame[column])
        for start in range(0, len(frame), self.rows_per_piece):
            rows = slice(start, start + self.rows_per_piece)
            piece = frame.iloc[rows]
            found = dict(zip(file_names(piece[column]), files[rows], strict=True))
            piece.attrs |= {} if path.is_dir() else {"files": (column, found)}
            yield piece

    def originals(self, frame: DataFrame) -> list[str]:
        if "files" in frame.attrs:
            column, found = frame.attrs["files"]
            return [found[name] for name in file_names(frame[column])]
        header = [*map(str, frame)]
        for name in filter(None, (self.column and match_name(self.column, header), "path")):
            if name in frame:
                return [*map(str, frame[name])]
        raise UserError(
            f"This model reads images. Give their files in a column named {self.column or 'path'}."
        )

    def encode(self, frame: DataFrame) -> torch.Tensor:
        return self.store([*map(Path, self.originals(frame))])[torch.arange(len(frame))]

    def picture(self, original: str) -> bytes | None:
        return thumbnail(Path(original))

    def encoded(self, rows: Rows) -> Rows:
        """Rows from `list_images` or `labelled_images`, with their files as inputs."""
        return replace(rows, inputs=self.store(paths_of(rows)))


def paths_of(rows: Rows) -> list[Path]:
    assert rows.originals is not None
    return [*map(Path, rows.originals)]


def list_images(options: config.Data) -> Dataset:
    """All that `options` say of the images, apart from their pixels.

    The files are the `originals` of `rows` and of `test`, and `held_out` marks the user's own
    validation rows. Inputs are (N, 0), and the encoder is a bare `FileEncoder`: replace both.
    """
    if options.path is None:
        dataset = list_images(structs.replace(options, path=_synthetic().name))
        note = "The images are synthetic. Give data.path to train on your own."
        return replace(dataset, notes=[note, *dataset.notes])
    if not (path := Path(options.path).expanduser()).is_file():
        return _from_folders(path, options)
    dataset = load_table(with_header_settled(path, options), ListedImages, read=labelled_images)
    assert isinstance(dataset.encoder, Listing)
    return replace(dataset, encoder=FileEncoder(column=dataset.encoder.fields.names[0]))


def labelled_images(
    encoder: FileEncoder | Listing,
    targets: tuple[Target, ...],
    path: Path,
    layout: config.Layout,
    weight: config.Column | None,
    time: config.Column | None = None,
) -> Labelled:
    """The files of a later table, or of a folder per class, as `list_images` gives rows."""
    if path.is_file():
        column = encoder.fields.names[0] if isinstance(encoder, Listing) else encoder.column
        return labelled_listing(column, targets, path, layout, weight, time)
    if path.is_dir() and (targets[1:] or not targets[0].classes):
        names = listing([target.name for target in targets])
        raise UserError(f"{path} is a folder, which cannot give {names}. Give a table of files.")
    rows, notes = _rows_in(path, folders.class_folders(path), targets[0].classes)
    return Labelled(DataFrame({"path": rows.originals}), rows, {}, notes)


def _from_folders(folder: Path, options: config.Data) -> Dataset:
    if options.task == "regression":
        raise UserError("Folders give classes. For a quantity, give a table as data.path.")
    folder = folders.unwrapped(folder)
    splits = folders.split_folders(folder)
    train = _only(splits["train"], "data.path") if splits else folder
    classes = tuple(found := folders.class_folders(train))
    if len(classes) < 2:
        raise UserError(f"{train} has one class, {classes[0]}. Give a folder for each class.")
    rows, notes = _rows_in(train, found, classes)
    used = {"train": train}
    for role, key in (("val", "val_path"), ("test", "test_path")):
        labelled = [each for each in splits.get(role, ()) if folders.is_labelled(each, classes)]
        if labelled and getattr(options, key) is None:
            used[role] = _only(labelled, f"data.{key}")
            options = structs.replace(options, **{key: str(used[role])})
    if splits:
        notes = [*_notes_on_splits(folder, used, classes), *notes]
    for name in (name for name in classes if folders.split_name(name) == ("train", "")):
        if subfolders(train / name):
            notes.append(f"{name} is taken as a class. If it holds the classes, make it data.path.")
    dataset = Dataset(FileEncoder(), (Target("class", classes),), rows, notes=notes)
    return with_later_rows(dataset, options, labelled_images)


def _only(candidates: list[Path], key: str) -> Path:
    if len(candidates) > 1:
        raise UserError(f"Several folders could be {key}: {listing(candidates)}. Name one.")
    return candidates[0]


def _notes_on_splits(folder: Path, used: dict[str, Path], classes: tuple[str, ...]) -> list[str]:
    uses = {"train": "training", "val": "validation", "test": "testing"}
    notes = [f"Took {', '.join(f'{path.name} for {uses[r]}' for r, path in used.items())}."]
    for other in subfolders(folder):
        if other not in used.values() and holds_images(other):
            if folders.is_labelled(other, classes):
                notes.append(f"{other} is not used.")
            else:
                notes.append(
                    f"{other} has no folder per class, so it is not scored. To label its images, "
                    "give it to nnfit predict."
                )
    return notes


def _rows_in(
    folder: Path, found: dict[str, list[Path]], classes: tuple[str, ...]
) -> tuple[Rows, list[str]]:
    """The images of a folder per class, and a note on its other files."""
    paths, labels = folders.labelled(found, classes, folder)
    rows = Rows(torch.empty(len(paths), 0), labels, originals=[*map(str, paths)])
    return rows, folders.passed_over(folder, paths)


@cache
def _synthetic() -> TemporaryDirectory[str]:
    """Generated images, which last as long as the process."""
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)
    draw_shapes(Path(folder.name))
    return folder
