"""The exports that a runtime runs: a `torch.export` program, and ONNX."""

import io
import json
from copy import deepcopy

import msgspec
import torch
from torch.export import Dim, ExportedProgram

from nnfit.inference.export.exported import Exported
from nnfit.inference.export.recurrent import StandingIn, restore_
from nnfit.objectives.scores import Answers


def pt2(exported: Exported) -> bytes:
    program = _traced(exported)
    restore_(program)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths of this machine
    buffer = io.BytesIO()  # a failed write would abort the process
    torch.export.save(program, buffer, extra_files={"nnfit.json": _facts(exported)})
    return buffer.getvalue()


def onnx(exported: Exported) -> bytes:
    from nnfit.inference.export.onnx import to_onnx

    if exported.signature.needs_float32:  # ONNX Runtime has no float64 convolution or recurrence
        exported = deepcopy(exported)
        exported.model.networks.float()
        exported.model.dtypes = [torch.float32] * len(exported.model.dtypes)
    outputs = Answers._fields if exported.has_details else ["prediction"]
    return to_onnx(_traced(exported), outputs, _facts(exported))


def _traced(exported: Exported) -> ExportedProgram:
    signature = exported.signature
    limits = {"length": signature.longest}
    free = {axis: Dim(name, max=limits.get(name)) for axis, name in enumerate(signature.free_axes)}
    with StandingIn():
        return torch.export.export(exported, (signature.example,), dynamic_shapes=(free,))


def _facts(exported: Exported) -> str:
    facts = {"input": exported.signature.text, "output": exported.output_names}
    more = {"level": exported.level} if exported.has_details else {}
    encoder = msgspec.to_builtins(exported.model.encoder.with_files_in(None))
    return json.dumps({**facts, **more, "encoder": encoder})
