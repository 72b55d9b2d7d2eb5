"""Compiling a traced step with Inductor, ahead of time, into a library kept between commands.

Loading that library takes milliseconds, where `torch.compile` needs seconds on a warm cache.
"""

import hashlib
import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import NotImplementedType
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor
from torch.fx import GraphModule, Interpreter
from torch.fx.experimental.proxy_tensor import make_fx

from nnfit.engines.stacked.graphs import laid_out
from nnfit.runs.files import replacing

aten = torch.ops.aten

Step = Callable[[list[Tensor]], object]

OPTIONS = {
    "aot_inductor.package": True,
    "aot_inductor.precompile_headers": False,  # they take longer to build than one step does
    "cpp.vec_isa_ok": True,  # checking starts a Python for each instruction set
    "cpp.enable_floating_point_contract_flag": "fast",
    "assert_indirect_indexing": False,
}
STORED = {
    *(aten.tanh, aten.sigmoid, aten.softplus, aten.gelu, aten.silu, aten.sin, aten.sum),
    *(aten.tanh_backward, aten.sigmoid_backward, aten.threshold_backward, aten.silu_backward),
}
# tanh(x) / x as a ratio of polynomials in x^2, lowest power first: a minimax fit up to the limit.
TANH_LIMIT = 8.0
TANH_ABOVE = (1.0, 0.134467932, 0.00357431076, 2.193908e-05, 1.52923937e-08)
TANH_BELOW = (1.0, 0.467801225, 0.0261747942, 0.000341571434, 8.54766825e-07)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nnfit"


def compiled(graph: GraphModule, example: Sequence[Tensor], members_last: bool) -> Step:
    """The step as native code. Raises OSError or RuntimeError if this machine cannot build it."""
    package = cache_folder() / f"{_fingerprint(graph, example)}.pt2"
    package.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(package.with_suffix(".lock")):  # of several workers, one builds it
        if not package.exists():
            _build(graph, example, members_last, package)
    return torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1).run


def _build(
    graph: GraphModule, example: Sequence[Tensor], members_last: bool, package: Path
) -> None:
    from torch._inductor import aot_compile, config
    from torch._inductor.package import package_aoti

    if not any(name and shutil.which(name) for name in config.cpp.cxx):
        raise FileNotFoundError("there is no C++ compiler")
    swaps: dict[Any, Callable] = {aten.tanh.default: _tanh, aten.bmm.default: _thin_product}
    with warnings.catch_warnings(action="ignore"), replacing(package) as draft:
        lowered = make_fx(
            lambda *a: _Storing(graph, members_last).run(*a),
            swaps,
            "fake",
            _allow_non_fake_inputs=True,
        )(*example)
        options = OPTIONS | {"cpp.threads": torch.get_num_threads()}
        built: Any = aot_compile(lowered, tuple(example), options=options)
        with draft.open("wb") as file:
            package_aoti(file, built)


class _Storing(Interpreter):
    """Tells Inductor to store activations and their gradients, and in which layout. Left alone, it
    computes them again inside every sum that reads them."""

    def __init__(self, graph: GraphModule, members_last: bool) -> None:
        super().__init__(graph)
        self.members_last = members_last

    def call_function(self, target: Any, args: tuple, kwargs: dict) -> Any:
        from torch._inductor.inductor_prims import force_stride_order

        result = super().call_function(target, args, kwargs)
        if getattr(target, "overloadpacket", None) not in STORED or result.ndim < 2:
            return result
        return force_stride_order(result, laid_out(result, self.members_last).stride())


def _fingerprint(graph: GraphModule, example: Sequence[Tensor]) -> str:
    digest = hashlib.sha256(Path(__file__).read_bytes())
    shapes = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in example]
    machine = torch.__version__, torch.get_num_threads(), dict(torch.cpu.get_capabilities())
    digest.update(repr((graph.code, shapes, machine)).encode())
    for node in graph.graph.find_nodes(op="get_attr"):
        digest.update(getattr(graph, node.target).numpy().tobytes())
    return digest.hexdigest()[:32]


def _thin_product(a: Tensor, b: Tensor) -> Tensor | NotImplementedType:
    """A product with a vector fuses with its neighbours if it is written as a sum."""
    if 1 in (a.shape[1], b.shape[2]):
        return (a[:, :, :, None] * b[:, None]).sum(dim=2)
    return NotImplemented


def _tanh(x: Tensor) -> Tensor | NotImplementedType:
    """A rational function within 4e-7 of tanh, several times as fast as the library's."""
    if x.dtype != torch.float32:
        return NotImplemented
    x = x.clamp(-TANH_LIMIT, TANH_LIMIT)
    return x * _polynomial(x * x, TANH_ABOVE) / _polynomial(x * x, TANH_BELOW)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    value = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        value = value * x + coefficient
    return value
