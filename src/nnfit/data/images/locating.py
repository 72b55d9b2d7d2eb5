"""From the file names in a table to the files.

A name may lack its suffix, and may be relative to the table's folder or to one near it.
"""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pandas import Series

from nnfit.data.images.folders import split_name
from nnfit.data.images.pixels import is_image, subfolders
from nnfit.data.tables.cells import strings
from nnfit.data.tables.layout import listing
from nnfit.errors import UserError

DEPTH = 3  # of the folders beside a table that are searched, as in images/train/cat
RIVAL = 0.9  # of the names that the best folder holds. With as many, another may be the one meant
# Folders whose files have the names of the images that they were made from.
DERIVED = re.compile("mask|label|annot|segment|thumb|ground_?truth", re.IGNORECASE)

Found = dict[str, list[str]]  # the files that each name could mean


class Locator:
    """Finds the images that one table names. It reads each folder once."""

    def __init__(self, table: Path) -> None:
        self.table = table
        self._folders: dict[Path, Found] = {}

    def files(self, cells: Series) -> list[str]:
        """Each cell's file."""
        names = file_names(cells)
        found = self._in_best_folder(self.search([*dict.fromkeys(names)]))
        bad = [place for place, name in enumerate(names) if len(found.get(name, ())) != 1]
        if not bad:
            return [found[name][0] for name in names]
        name, others = names[bad[0]], f" (and {len(bad) - 1:,} more)" * (len(bad) > 1)
        if name in found:
            problem = f"could be any of {listing(sorted(found[name]), 3)}. Write its name in full."
        elif found:
            near = Path(next(iter(found.values()))[0])
            problem = f"is not among the images, such as {near}, that the other rows name."
        else:
            problem = f"is not an image in {self.table.parent.absolute()} or a folder near it."
        cell = repr(name[:200]) if name else "a gap"
        raise UserError(f"Row {cells.index[bad[0]]}, column {cells.name}: {cell}{others} {problem}")

    def search(self, names: Sequence[str]) -> dict[Path, Found]:
        """The nearest folders that between them hold most of the names, with what each holds."""
        by_folder: dict[str, dict[str, str]] = {}
        for name in filter(None, names):
            folder, file = os.path.split(name)
            by_folder.setdefault(folder, {})[file] = name
        best: dict[Path, Found] = {}
        for roots in self._roots():
            held = {root: found for root in roots if (found := self._held(root, by_folder))}
            best = max(best, held, key=count_found)
            if count_found(best) > len(names) / 2:
                break
        return best

    def _roots(self) -> Iterator[list[Path]]:
        """Where names may start from, the nearest first."""
        home = self.table.parent
        level = [home]
        for _ in range(DEPTH):
            yield level
            level = [child for folder in level for child in subfolders(folder)]
        yield level
        above = Path(os.path.normpath(home / ".."))
        yield [above]
        yield subfolders(above)
        yield [Path()]

    def _held(self, root: Path, by_folder: dict[str, dict[str, str]]) -> Found:
        found: Found = {}
        for folder, names in by_folder.items():
            if images := self._images_in(root / folder):
                for file, name in names.items():
                    if paths := images.get(file) or images.get(_loosely(file)):
                        found[name] = paths
        return found

    def _images_in(self, folder: Path) -> Found:
        """A folder's images by their exact names, and loosely with or without their suffix."""
        if folder not in self._folders:
            loose, exact = Found(), Found()
            with suppress(OSError, ValueError):  # a cell that is no path at all
                for path in filter(is_image, folder.iterdir()):
                    exact[path.name] = [str(path)]
                    for name in (path.name, path.stem):
                        loose.setdefault(_loosely(name), []).append(str(path))
            self._folders[folder] = loose | exact
        return self._folders[folder]

    def _in_best_folder(self, held: dict[Path, Found]) -> Found:
        """train/ and test/ often both have a 1.jpg, so one folder never stands in for another."""
        everything = {name: paths for found in held.values() for name, paths in found.items()}
        if sum(map(len, held.values())) == len(everything):  # no name is in two folders
            return everything
        likely = [root for root in held if len(held[root]) > len(everything) / 2] or [*held]
        fittest = max(map(self._fitness, likely))
        likely = [root for root in likely if self._fitness(root) == fittest]
        most = max(len(held[root]) for root in likely)
        rivals = {root.resolve(): root for root in likely if len(held[root]) >= RIVAL * most}
        if len(rivals) > 1:
            raise UserError(
                f"The file names fit several folders: {listing([*rivals.values()], 5)}. Put the "
                "folder in front of each name, or move the table into the folder that it is about."
            )
        return held[rivals.popitem()[1]]

    def _fitness(self, root: Path) -> tuple[bool, bool]:
        """Whether a folder holds originals, and whether it is named like the table."""
        parts = Path(os.path.relpath(root, self.table.parent)).parts
        stem = self.table.name.partition(".")[0]
        is_original = not any(DERIVED.search(part) for part in parts)
        return is_original, _topic(stem) in map(_topic, parts)


def file_names(cells: Series) -> list[str]:
    """Cells as paths with forward slashes. 7.0 is 7: one gap makes floats of whole numbers."""
    text = strings(cells).fillna("").str.strip().str.replace("\\", "/")
    return text.str.replace(r"^(\d+)\.0$", r"\1", regex=True).tolist()


def count_found(held: dict[Path, Found]) -> int:
    return len(set().union(*held.values()))


def _topic(name: str) -> str:
    return split.role if (split := split_name(name)) else name.casefold()


def _loosely(name: str) -> str:
    """Windows ignores case, and macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).casefold()
