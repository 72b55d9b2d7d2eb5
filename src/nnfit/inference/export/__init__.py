"""One file that predicts without nnfit, in any of five formats.

All hold the one function in `exported`. ONNX and pt2 (`programs`) are traced by `torch.export`.
The C header, the NumPy file and the workbook each spell the `arithmetic` that `tracing` finds.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from nnfit.choices import is_code
from nnfit.errors import UserError
from nnfit.evaluation.intervals import LEVEL
from nnfit.inference.export.exported import Exported
from nnfit.inference.model import Model
from nnfit.runs.files import write


class Options(NamedTuple):
    level: float = LEVEL  # of the interval
    details: bool = False  # whether ONNX and pt2 give more than the prediction, as the rest do
    precision: str = "double"  # C's type for numbers
    name: str = "nnfit"  # what C's identifiers begin with
    rows: int | None = None  # that get formulas in a workbook


def export(model: Model, kind: str, path: Path, options: Options) -> list[str]:
    """Write the file, and return lines that say what goes in and what comes out."""
    exported = Exported(model, options.level, options.details)
    with _quiet(), _blaming_users_code(model):
        build = _program if kind in ("onnx", "pt2") else _portable
        content, lines = build(exported, kind, options)
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, content)
    return lines


def _program(exported: Exported, kind: str, _options: Options) -> tuple[bytes | str, list[str]]:
    from nnfit.inference.export import programs

    if kind == "onnx" and not find_spec("onnxscript"):
        raise UserError('format=onnx needs an extra. In a clone, run: pip install ".[onnx]"')
    names = exported.output_names
    lines = [
        f"input:  {exported.signature.text}",
        f"output: float64 (batch, {len(names)}): {', '.join(names)}",
    ]
    if exported.has_details:
        lines.append(f"then:   lower and upper ({100 * exported.level:g}%), choice, out_of_range")
    return (programs.onnx if kind == "onnx" else programs.pt2)(exported), lines


def _portable(exported: Exported, kind: str, options: Options) -> tuple[bytes | str, list[str]]:
    if exported.signature.example.dtype != torch.float64:
        raise UserError(
            f"format={kind} is for models of tables, and this one takes {exported.signature.text}. "
            "Use format=onnx or format=pt2."
        )
    from nnfit.inference.export.c_header import c_header
    from nnfit.inference.export.numpy_file import float32_error, numpy_file
    from nnfit.inference.export.portable import Portable
    from nnfit.inference.export.workbook import workbook

    model = Portable(exported)
    lines = [
        f"input:  {', '.join(dict.fromkeys(column.name for column in model.columns))}",
        f"output: {', '.join(result.name for result in model.results)}",
    ]
    if kind != "c":
        return numpy_file(model) if kind == "numpy" else workbook(model, options.rows), lines
    if options.precision == "float" and (error := float32_error(model)) is not None:
        lines.append(
            f"float changes a prediction by up to about {error:.1g} in the training range."
        )
    return c_header(model, options.name, options.precision), lines


@contextmanager
def _blaming_users_code(model: Model) -> Iterator[None]:
    """Every built-in network exports, so only the failure of a user's own is theirs to mend."""
    try:
        yield
    except Exception as error:
        designs = [part.architecture for part in model.parts]
        own = [design.source for design in designs if design.source]
        own += [design.activation for design in designs if is_code(design.activation)]
        if isinstance(error, OSError | UserError) or not own:
            raise
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{own[0]} cannot be exported. Its forward must not branch on a tensor's "
            f"values or fix the batch size. PyTorch says: {cause}"
        ) from None


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own deprecations, and of torchvision's absence."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
