"""From a `torch.export` program to ONNX. Importing this needs the `onnx` extra."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import ir, opset20
from torch.export import ExportedProgram

from nnfit.inference.export.recurrent import STAND_INS

aten = torch.ops.aten
op: Any = opset20  # whose annotations leave out the Python values that it takes

# ONNX Runtime has no float64 kernel for these.
_FLOAT32_ONLY = {
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "AveragePool", "Celu", "Conv", "Cosh", "Elu",
    "Erf", "Gelu", "HardSigmoid", "HardSwish", "InstanceNormalization", "Mish", "PRelu", "Selu",
    "Sinh", "Softplus", "Softsign", "Tan",
}  # fmt: skip


def to_onnx(program: ExportedProgram, outputs: Sequence[str], facts: str) -> bytes:
    """The whole model as one message, with no second file of weights."""
    exported = torch.onnx.export(
        program,
        input_names=["input"],
        output_names=outputs,
        opset_version=20,
        custom_translation_table=_TRANSLATIONS,
        optimize=False,  # it drops constants that are close to 0 or 1, as a calibration's can be
        verbose=False,
    )
    assert exported is not None
    for node in list(exported.model.graph):
        if node.op_type in _FLOAT32_ONLY and node.outputs[0].dtype != ir.DataType.FLOAT:
            _in_float32_(node, exported.model.graph)
    ClearMetadataAndDocStringPass()(exported.model)  # they hold paths of this machine
    exported.model.metadata_props["nnfit"] = facts
    return exported.model_proto.SerializeToString()


def _in_float32_(node: ir.Node, graph: ir.Graph) -> None:
    """Put in the place of `node` one that casts down, computes, and casts back."""
    casts = [ir.node("Cast", [x], {"to": int(ir.DataType.FLOAT)}) for x in node.inputs if x]
    inner = ir.node(node.op_type, [cast.outputs[0] for cast in casts], dict(node.attributes))
    back = ir.node("CastLike", [inner.outputs[0], node.inputs[0]])
    ir.convenience.replace_nodes_and_values(
        graph, node, [node], [*casts, inner, back], node.outputs, back.outputs
    )


def _exactly(number: Any) -> Any:
    """The exporter itself would round a Python float to float32, also among float64 values."""
    return op.Constant(value=ir.tensor(number, ir.DataType.DOUBLE))


def _scalar_tensor(s: Any, dtype: int = ir.DataType.FLOAT, **_placement: Any) -> Any:
    return op.Cast(_exactly(s) if isinstance(s, float) else s, to=dtype)


def _leaky_relu(self: Any, negative_slope: float = 0.01) -> Any:
    rectified, slope = op.Relu(self), op.CastLike(_exactly(negative_slope), self)
    return op.Add(rectified, op.Mul(op.Sub(self, rectified), slope))


def _silu(self: Any) -> Any:
    """Older ONNX Runtimes fuse x * sigmoid(x) into a kernel that they lack in float64."""
    return op.Div(self, op.Add(op.CastLike(_exactly(1.0), self), op.Exp(op.Neg(self))))


def _recurrent(operator: Any, gates: Sequence[int], activation: str = "", **fixed: int) -> Callable:
    """`gates` has, for each gate in ONNX's order, its place in PyTorch's."""

    def translated(
        input: Any,
        hx: Any,
        params: Sequence[Any],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> Any:
        sides, kinds, units = 1 + bidirectional, 4 if has_biases else 2, params[1].shape[1]
        if len(params) != num_layers * sides * kinds:
            raise NotImplementedError("ONNX has no LSTM with projections")
        order = op.Constant(value_ints=[g * units + unit for g in gates for unit in range(units)])
        ordered = [op.Unsqueeze(op.Gather(weights, order), [0]) for weights in params]
        options: dict[str, Any] = {"direction": "bidirectional" if bidirectional else "forward"}
        options |= fixed | ({"activations": [activation] * sides} if activation else {})
        x, lasts = op.Transpose(input, perm=[1, 0, 2]) if batch_first else input, []
        for layer in range(num_layers):
            own = ordered[layer * sides * kinds : (layer + 1) * sides * kinds]
            w, r, *biases = (op.Concat(*own[kind::kinds], axis=0) for kind in range(kinds))
            bias = op.Concat(*biases, axis=1) if biases else None
            starts = [
                op.Slice(state, [layer * sides], [(layer + 1) * sides])
                for state in (hx if isinstance(hx, Sequence) else [hx])
            ]
            y, *last = operator(x, w, r, bias, None, *starts, hidden_size=units, **options)
            x = op.Reshape(op.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])  # (T, B, features)
            lasts.append(last)
        states = (op.Concat(*layers, axis=0) for layers in zip(*lasts, strict=True))
        return op.Transpose(x, perm=[1, 0, 2]) if batch_first else x, *states

    return translated


_TRANSLATIONS: dict[Any, Any] = {
    aten.leaky_relu.default: _leaky_relu,
    aten.scalar_tensor.default: _scalar_tensor,
    aten.silu.default: _silu,
    STAND_INS["lstm"]: _recurrent(op.LSTM, (0, 3, 1, 2)),
    STAND_INS["gru"]: _recurrent(op.GRU, (1, 0, 2), linear_before_reset=1),
    STAND_INS["rnn_tanh"]: _recurrent(op.RNN, (0,), "Tanh"),
    STAND_INS["rnn_relu"]: _recurrent(op.RNN, (0,), "Relu"),
}
