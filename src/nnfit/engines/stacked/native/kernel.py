"""A step's machine code: compiling it, keeping it between commands, and calling it."""

import ctypes
import hashlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import chain, pairwise
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import torch

from nnfit.engines.stacked.graphs import Arguments
from nnfit.engines.stacked.native.module import module_for
from nnfit.engines.stacked.native.program import Processor
from nnfit.runs.files import cache_folder, write

# Bytes of a vector and the number of vector registers, by torch's name for an instruction set.
VECTORS = {"AVX512": (64, 32), "AVX2": (32, 16)}
NARROWEST = 16, 16
DIGEST = 32  # bytes
RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class Kernel:
    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._run = RUN(self._engine.get_function_address("run"))
        size = ctypes.c_int64.from_address(self._engine.get_global_value_address("workspace_bytes"))
        self._workspace = cache(lambda _thread: torch.zeros(size.value, dtype=torch.uint8))

    def __call__(self, arguments: Arguments) -> None:
        """Take every step of every member. Each member's part of a tensor must be contiguous, and
        a shared one must have a vector's room after its end."""
        fields = [(t.data_ptr(), t.stride(0) * t.itemsize, 0) for t in chain(*arguments[:2])]
        fields += [(t.data_ptr(), 0, 0) for t in arguments.shared]
        fields += [
            (t.data_ptr(), t.stride(1) * t.itemsize, t.stride(0) * t.itemsize)
            for t in chain(arguments.changing, arguments.results)
        ]
        steps, members = arguments.changing[0].shape[:2]
        threads = min(torch.get_num_threads(), members)
        shares = list(pairwise(members * n // threads for n in range(threads + 1)))

        def run(thread: int) -> None:
            (first, stop), table = shares[thread], np.array(fields, dtype=np.int64)
            table[:, 0] += first * table[:, 1]
            with _flushing_denormals():
                self._run(
                    self._workspace(thread).data_ptr(), table.ctypes.data, stop - first, steps
                )

        if threads == 1:
            return run(0)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, range(threads)))


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """Take numbers under 1e-38 for 0, in this thread. The averages of a unit that has stopped
    learning decay into them, and some processors take a hundred times as long over each."""
    before = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


def kernel_for(step: Callable, example: Arguments, name: str | None) -> Kernel:
    """`step`, for arguments like one member's `example`. Raises `Unsupported`.

    A `name` says all that the step depends on, beside its arguments and nnfit's own code. Then the
    machine code is kept, and a later command need not even trace the step.
    """
    module = partial(module_for, step, example, processor(example.flat[0].dtype))
    if name is None:
        return Kernel(machine_code(module()))
    shapes = [[(tensor.shape, tensor.dtype) for tensor in group] for group in example]
    key = hashlib.sha256(repr((name, shapes, CIRCUMSTANCES)).encode()).hexdigest()[:32]
    path = cache_folder() / f"{key}.kernel"
    with suppress(OSError):
        content = path.read_bytes()
        if content[:DIGEST] == hashlib.sha256(content[DIGEST:]).digest():
            return Kernel(content[DIGEST:])
    code = machine_code(module())
    with suppress(OSError):  # a cache that cannot be written costs only time
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, hashlib.sha256(code).digest() + code)
    return Kernel(code)


def machine_code(module: str) -> bytes:
    """An object file for this processor, from LLVM's IR."""
    parsed = llvm.parse_assembly(module)
    parsed.verify()
    return _target_machine().emit_object(parsed)


def processor(dtype: torch.dtype) -> Processor:
    size, registers = _vectors()
    return Processor(size // dtype.itemsize, registers)


def _vectors() -> tuple[int, int]:
    return VECTORS.get(torch.backends.cpu.get_cpu_capability(), NARROWEST)


def _host() -> tuple[str, str]:
    """This processor and its features, less AVX-512 where torch has been told to do without."""
    features = llvm.get_host_cpu_features()
    if "avx512f" in features and _vectors() != VECTORS["AVX512"]:
        features |= {name: False for name in features if name.startswith(("avx512", "avx10"))}
    return llvm.get_host_cpu_name(), features.flatten()


def _target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*_host(), opt=2, jit=True)


def _circumstances() -> tuple:
    """What else machine code depends on."""
    sources = hashlib.sha256()
    for path in sorted(Path(__file__).parents[3].rglob("*.py")):
        sources.update(path.read_bytes())
    return sources.hexdigest(), torch.__version__, llvmlite.__version__, _vectors(), _host()


CIRCUMSTANCES = _circumstances()
