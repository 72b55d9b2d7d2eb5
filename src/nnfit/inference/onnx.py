"""ONNX export. Importing this needs the `onnx` extra."""

from collections.abc import Callable
from typing import Any

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import ir
from onnxscript import opset20 as op
from torch.export import ExportedProgram

aten = torch.ops.aten


def to_onnx(program: ExportedProgram, facts: str) -> bytes:
    """The whole model as one message, with no second file of weights."""
    exported = torch.onnx.export(
        program,
        input_names=["input"],
        output_names=["prediction"],
        opset_version=20,
        custom_translation_table=_TRANSLATIONS,
        optimize=False,  # it drops constants that are close to 0 or 1, as a calibration's can be
        verbose=False,
    )
    assert exported is not None
    ClearMetadataAndDocStringPass()(exported.model)  # they hold paths of this machine
    exported.model.metadata_props["nnfit"] = facts
    return exported.model_proto.SerializeToString()


def _in_float32(function: Callable[[Any], Any]) -> Callable[..., Any]:
    def translated(
        self: Any, beta: float = 1.0, threshold: float = 20.0, approximate: str = "none"
    ) -> Any:
        return op.CastLike(function(op.Cast(self, to=ir.DataType.FLOAT)), self)

    return translated


def _leaky_relu(self: Any, negative_slope: float = 0.01) -> Any:
    exact: Any = ir.tensor(negative_slope, ir.DataType.DOUBLE)
    slope: Any = op.Constant(value=exact)
    rectified = op.Relu(self)
    return op.Add(rectified, op.Mul(op.Sub(self, rectified), op.CastLike(slope, self)))


# ONNX Runtime has no float64 kernel for these.
_TRANSLATIONS: dict[Any, Any] = {
    aten.gelu.default: _in_float32(op.Gelu),
    aten.leaky_relu.default: _leaky_relu,
    aten.softplus.default: _in_float32(op.Softplus),
}
