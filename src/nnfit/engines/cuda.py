"""A GPU that is visible need not be usable: its driver may be older than torch's CUDA."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def cuda_works() -> bool:
    """Whether CUDA starts. Once Lightning is imported, `is_available` only looks for a GPU."""
    try:
        if available := torch.cuda.is_available():
            torch.cuda.init()
    except RuntimeError:
        return False
    return available


def count_devices_for_autograd() -> None:
    """Call this before tracing. The first backward pass starts a thread for each GPU, after which
    the process cannot fork workers, and where there is no GPU tracing makes torch feign eight."""
    with torch.enable_grad():
        torch.ones((), requires_grad=True).backward()


@contextmanager
def without_cuda() -> Iterator[None]:
    """Hide the GPUs from a fit on the CPU. Lightning and torch's optimizers start CUDA whenever one
    is visible, which fails with an old driver, and in a fork of a process that has started it."""
    before = torch.cuda.is_available, torch.cuda.device_count
    torch.cuda.is_available, torch.cuda.device_count = lambda: False, lambda: 0
    try:
        yield
    finally:
        torch.cuda.is_available, torch.cuda.device_count = before
