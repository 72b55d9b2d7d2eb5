"""Images sorted into folders: one per class, which may lie in one per split."""

import re
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from nnfit.data.images.pixels import SUFFIXES, find_files, holds_images, is_image, subfolders
from nnfit.data.tables.layout import listing, match_name
from nnfit.errors import UserError

SPLIT_WORDS = {
    "train": "training|train",
    "val": "validation|validate|valid|val|dev",
    "test": "testing|test|evaluation|eval|holdout",
    "unlabelled": "unlabell?ed|predictions?|predict|pred",
}
SPLIT_WORD = re.compile("|".join(f"(?P<{role}>{words})" for role, words in SPLIT_WORDS.items()))
TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".jsonl"}


class SplitName(NamedTuple):
    role: str  # a key of SPLIT_WORDS
    rest: str  # the other letters, as in "seg" of seg_train


def split_name(name: str) -> SplitName | None:
    """What a folder's or a table's name would say of its split, if it were meant that way."""
    letters = re.sub(r"[\W\d_]+", "", name.casefold())
    if (word := SPLIT_WORD.search(letters)) is None:
        return None
    return SplitName(str(word.lastgroup), letters[: word.start()] + letters[word.end() :])


def split_folders(folder: Path) -> dict[str, list[Path]]:
    """The subfolders by their role, or nothing if they are classes.

    A class can be called train or valid. So they are splits only where a training folder has
    classes of its own, and is alone or beside another split that is named in the same way.
    """
    children = [child for child in subfolders(folder) if holds_images(child)]
    names = {child: name for child in children if (name := split_name(child.name))}
    for child, name in names.items():
        if name.role != "train" or not any(map(holds_images, subfolders(child))):
            continue
        found: dict[str, list[Path]] = {}
        for other in (other for other in names if names[other].rest in (name.rest, "")):
            found.setdefault(names[other].role, []).append(other)
        if len(found) > 1 or (len(children) == 1 and not name.rest):
            return found
    return {}


def unwrapped(folder: Path) -> Path:
    """Unpacking an archive often makes photos/photos, or puts the splits one folder down."""
    children = [child for child in subfolders(folder) if holds_images(child)]
    if len(children) == 1:
        (child,) = children
        repeats = child.name.casefold() == folder.resolve().name.casefold()
        if (repeats and any(map(holds_images, subfolders(child)))) or split_folders(child):
            return unwrapped(child)
    return folder


def class_folders(folder: Path) -> dict[str, list[Path]]:
    """Each class's images. A subfolder without images is no class."""
    if not folder.is_dir():
        raise UserError(
            f"{folder} is not a folder or a table. Give a folder with a subfolder per "
            "class, or a table of file names."
        )
    found = {
        child.name: paths
        for child in subfolders(unwrapped(folder))
        if (paths := [*filter(is_image, find_files(child))])
    }
    if not found:
        raise UserError(
            f"{folder} has no subfolder with images. Put each class in its own, as in "
            f"{folder / 'CLASS' / 'image.png'}. These are read: {', '.join(SUFFIXES)}."
            + _tables_in(folder)
        )
    if _are_all_splits([*found]):
        raise UserError(
            f"{folder} holds splits ({', '.join(found)}), not classes. Give one that has a "
            "subfolder per class." + _tables_in(folder)
        )
    return found


def is_labelled(folder: Path, classes: tuple[str, ...]) -> bool:
    """Whether images lie in folders of classes, and not all together or in one such as unknown/."""
    names = [child.name for child in subfolders(unwrapped(folder)) if holds_images(child)]
    return len(names) > 1 or any(match_name(name, classes) for name in names)


def labelled(
    found: dict[str, list[Path]], classes: tuple[str, ...], folder: Path
) -> tuple[list[Path], Tensor]:
    """All the files, and their classes' indices as (N, 1)."""
    known = {name: match_name(name, classes) for name in found}
    if strangers := [name for name in found if known[name] is None]:
        raise UserError(
            f"{folder} has classes that the training images lack: {listing(strangers)}."
        )
    indices = torch.tensor([classes.index(name) for name in known.values()], dtype=torch.float64)
    counts = torch.tensor([len(paths) for paths in found.values()])
    paths = [path for paths in found.values() for path in paths]
    return paths, indices.repeat_interleave(counts)[:, None]


def passed_over(folder: Path, images: list[Path]) -> list[str]:
    """A note on the files in `folder` that are not among `images`, if there are any."""
    others = [path.relative_to(folder) for path in sorted(set(find_files(folder)) - set(images))]
    note = f"Passed over other files in {folder} ({len(others):,})"
    return [f"{note}: {listing(others, 5)}."] if others else []


def _are_all_splits(names: list[str]) -> bool:
    splits = [split for name in names if (split := split_name(name))]
    roles, rests = {split.role for split in splits}, {split.rest for split in splits}
    is_alike = rests == {""} or (len(rests) == 1 and {"train"} < roles)
    return len(splits) == len(names) and is_alike


def _tables_in(folder: Path) -> str:
    """Advice to name the table of labels, if there is one in the folder or beside it."""
    for place in (folder, folder.parent):
        if tables := sorted(p for p in place.glob("*") if p.suffix.lower() in TABLE_SUFFIXES):
            return f" If a table has the labels, give that instead: {listing(tables, 3)}."
    return ""
