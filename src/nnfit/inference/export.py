"""One file that predicts without nnfit: ONNX, or a `torch.export` program."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from nnfit.errors import UserError
from nnfit.inference.model import Model
from nnfit.inference.recurrent import open_length, replace_rnns_
from nnfit.runs.files import write
from nnfit.spec import Images, Pairs, Tabular, Tokens


def export(model: Model, kind: str, path: Path) -> str:
    """Write the file, and return a description of what goes in and comes out."""
    if kind == "onnx" and not find_spec("onnxscript"):
        raise UserError('format=onnx needs an extra. In a clone, run: pip install ".[onnx]"')
    example, takes = _example(model)
    gives = [
        f"p({target.name}={label})" if target.classes else target.name
        for target in model.spec.targets
        for label in target.classes or [None]
    ]
    encoder = msgspec.to_builtins(model.encoder)
    facts = json.dumps({"input": takes, "output": gives, "encoder": encoder})
    with _quiet(), _blaming_custom_code(model), open_length():
        program = _traced(model, example, kind)
        if kind == "pt2":
            for node in program.graph.nodes:
                node.meta.pop("stack_trace", None)  # it holds paths of this machine
            buffer = io.BytesIO()  # a failed write would abort the process
            torch.export.save(program, buffer, extra_files={"nnfit.json": facts})
            content = buffer.getvalue()
        else:
            from nnfit.inference.onnx import to_onnx

            content = to_onnx(program, facts)
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, content)
    return f"input:  {takes}\noutput: float64 (batch, {len(gives)}): {', '.join(gives)}"


def _traced(model: Model, example: Tensor, kind: str) -> ExportedProgram:
    model, free = deepcopy(model), {0: Dim("batch")}
    if isinstance(model.spec.inputs, Tokens):
        free[1] = Dim("length")
    replace_rnns_(model)
    if kind == "onnx" and not isinstance(model.spec.inputs, Tabular):
        # ONNX Runtime has no float64 convolution or recurrent layer.
        model.networks.float()
        model.dtypes = [torch.float32] * len(model.dtypes)
    return torch.export.export(model, (example,), dynamic_shapes=(free,))


def _example(model: Model) -> tuple[Tensor, str]:
    """Several rows, because `torch.export` takes an axis of length 1 to be fixed."""
    match model.spec.inputs:
        case Images(channels, height, width):
            takes = f"uint8 (batch, {channels}, {height}, {width}): pixels"
            return torch.zeros(3, channels, height, width, dtype=torch.uint8), takes
        case Tokens():
            takes = "int64 (batch, length): token codes, padded on the right with 0"
            return torch.ones(3, 7, dtype=torch.int64), takes
        case Pairs():
            return torch.ones(3, 2, dtype=torch.int64), "int64 (batch, 2): user and item codes"
    columns: Any = model.encoder.columns  # type: ignore[attr-defined]
    forms = {"category": " (code)", "date": " (days since 1970)", "time": " (share of a day)"}
    names = ", ".join(column.name + forms.get(column.kind, "") for column in columns)
    return torch.ones(3, len(columns)).double(), f"float64 (batch, {len(columns)}): {names}"


@contextmanager
def _blaming_custom_code(model: Model) -> Iterator[None]:
    """Every built-in network exports, so only the failure of a user's own is theirs to mend."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or not (source := model.parts[0].architecture.source):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"model.source={source} cannot be exported. Its forward must not branch on a tensor's "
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
