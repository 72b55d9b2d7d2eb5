"""What a command may write over: an earlier output of its own kind, and nothing else."""

import csv
import mmap
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nnfit.config.quoting import DATA_PATHS, unquoted
from nnfit.errors import UserError
from nnfit.runs.files import SIGNATURE
from nnfit.runs.folder import REPORT, read_launch


def _is_predictions(path: Path) -> bool:
    """Whether the header ends with the added columns, and has every name in quotes.

    A spreadsheet or pandas saves it without the quotes, so a file that was worked on is kept.
    """
    with path.open(encoding="utf-8", newline="") as file:
        names = next(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    kinds = (re.match("prediction|lower|upper|p_|out_of_range|", str(name)) for name in names)
    order = " ".join(kind[0] or "other" for kind in kinds if kind)
    return bool(re.search(r"prediction( lower upper|( p_)+)( out_of_range)+$", order))


def _is_onnx(path: Path) -> bool:
    """Whether the message has the metadata key `nnfit`, told without the onnx package."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content[:1] == b"\x08" and content.rfind(b"\n\x05nnfit\x12") > 0


def _is_pt2(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/nnfit.json") for name in archive.namelist())


def _is_workbook(path: Path) -> bool:
    """Saving a workbook drops the archive's comment, so one that was typed in is kept."""
    with zipfile.ZipFile(path) as archive:
        return archive.comment == SIGNATURE.encode()


def _opens_with(mark: str) -> Callable[[Path], bool]:
    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return mark.encode() in file.read(2048)

    return recognises


class Kind(NamedTuple):
    """One kind of output."""

    noun: str
    recognises: Callable[[Path], bool]  # an earlier one; of a folder it is given the report
    suffixes: tuple[str, ...] = ()  # a folder has none


KINDS = {
    "predict": Kind("CSV of predictions", _is_predictions, (".csv",)),
    "onnx": Kind("ONNX export", _is_onnx, (".onnx",)),
    "pt2": Kind("pt2 export", _is_pt2, (".pt2",)),
    "c": Kind("C header", _opens_with(f"/* {SIGNATURE}"), (".h", ".hpp", ".c")),
    "numpy": Kind("NumPy export", _opens_with(f'"""{SIGNATURE}'), (".py",)),
    "xlsx": Kind("workbook", _is_workbook, (".xlsx",)),
    "evaluate": Kind("evaluation", _opens_with('"generator" content="nnfit evaluate"')),
    "explain": Kind("explanation", _opens_with('"generator" content="nnfit explain"')),
}
# Names under which a program would expect a certain format. Others, such as .txt, say nothing.
SUFFIXES = {suffix for kind in KINDS.values() for suffix in kind.suffixes} | {
    ".tsv", ".xls", ".xlsm", ".xlsb", ".ods", ".parquet", ".feather", ".arrow", ".arff", ".json",
    ".jsonl", ".yaml", ".yml", ".xml", ".html", ".pdf", ".png", ".jpg", ".jpeg", ".svg", ".ipynb",
    ".pt", ".pth", ".ckpt", ".safetensors", ".pkl", ".npy", ".npz", ".h5", ".mat", ".msgpack",
    ".tflite", ".ort", ".db", ".sqlite", ".gz", ".bz2", ".xz", ".zst", ".zip", ".tar",
}  # fmt: skip


def checked_output(output: Path, kind: str, *inputs: Path, files: Sequence[str] = ()) -> Path:
    """Refuse an `output` that would lose something, and otherwise return the path to write.

    `kind` is a key of `KINDS`, and `inputs` are the runs and the files that the command reads.
    If the output is a folder, `files` are the names that will be written in it.
    """
    noun, recognises, suffixes = KINDS[kind]
    if output.exists() and not (output.is_file() if suffixes else output.is_dir()):
        wanted = "file" if suffixes else "folder"
        found = "a folder" if output.is_dir() else f"not a {wanted}"
        raise UserError(f"output={output} is {found}. Give a {wanted}'s name.")
    replaced = [path for path in [output / name for name in files] or [output] if path.exists()]
    if any(path.samefile(source) for path in replaced for source in _sources(inputs)):
        raise UserError(f"output={output} would overwrite an input of this command, or of its run.")
    if output.suffix.lower() in SUFFIXES - set(suffixes):
        remedy = f"a name that ends in {suffixes[0]}" if suffixes else "a folder's name"
        raise UserError(f"output={output} names another format. For the {noun}, give {remedy}.")
    for path in replaced:
        if path.stat().st_size and not _passes(recognises, output / REPORT if files else path):
            raise UserError(
                f"output={output} would overwrite {path if files else 'a file'}, which is not an "
                f"earlier {noun} as nnfit wrote it. Choose another name, or delete the file first."
            )
        if not os.access(path, os.W_OK):
            raise UserError(f"{path} is read-only. Choose another name for output=.")
    return output.resolve() if output.is_symlink() else output  # a link stays a link


def _passes(recognises: Callable[[Path], bool], path: Path) -> bool:
    with suppress(FileNotFoundError, ValueError, csv.Error, zipfile.BadZipFile):
        return recognises(path)
    return False


def _sources(inputs: Sequence[Path]) -> Iterator[Path]:
    """The inputs, and the files that any run among them was trained and tested on."""
    for given in inputs:
        paths = [given]
        with suppress(UserError):  # it is not a run
            launch = read_launch(given if given.is_dir() else given.parent)
            settings = (override.partition("=") for override in launch.overrides)
            paths += [
                Path(launch.directory, unquoted(value))
                for key, _, value in settings
                if key.lstrip("+") in DATA_PATHS
            ]
        yield from filter(Path.exists, paths)
