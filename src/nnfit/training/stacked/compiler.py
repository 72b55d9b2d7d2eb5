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

import torch
from filelock import FileLock
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from nnfit.runs.files import replacing

aten = torch.ops.aten

Step = Callable[[list[Tensor]], object]

OPTIONS = {
    "aot_inductor.package": True,
    "aot_inductor.precompile_headers": False,  # they take longer to build than one step does
    "cpp.vec_isa_ok": True,  # checking starts a Python for each instruction set
    "cpp.enable_floating_point_contract_flag": "fast",
    "assert_indirect_indexing": False,
    # Store an activation once. By default it is computed again inside every reduction.
    "realize_reads_threshold": 1,
    "realize_opcount_threshold": 8,
}
# tanh(x) / x as a ratio of polynomials in x^2, lowest power first: a minimax fit up to the limit.
TANH_LIMIT = 8.0
TANH_ABOVE = (1.0, 0.134467932, 0.00357431076, 2.193908e-05, 1.52923937e-08)
TANH_BELOW = (1.0, 0.467801225, 0.0261747942, 0.000341571434, 8.54766825e-07)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nnfit"


def compiled(graph: GraphModule, example: Sequence[Tensor]) -> Step:
    """The step as native code. Raises OSError or RuntimeError if this machine cannot build it."""
    package = cache_folder() / f"{_fingerprint(graph, example)}.pt2"
    package.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(package.with_suffix(".lock")):  # of several workers, one builds it
        if not package.exists():
            _build(graph, example, package)
    return torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1).run


def _build(graph: GraphModule, example: Sequence[Tensor], package: Path) -> None:
    from torch._inductor import aot_compile, config
    from torch._inductor.package import package_aoti

    if not any(name and shutil.which(name) for name in config.cpp.cxx):
        raise FileNotFoundError("there is no C++ compiler")
    swaps = {aten.tanh.default: _tanh, aten.bmm.default: _thin_product}
    with warnings.catch_warnings(action="ignore"), replacing(package) as draft:
        lowered = make_fx(graph, swaps, "fake", _allow_non_fake_inputs=True)(*example)
        options = OPTIONS | {"cpp.threads": torch.get_num_threads()}
        with draft.open("wb") as file:
            package_aoti(file, aot_compile(lowered, tuple(example), options=options))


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
