"""Elementwise arithmetic that has not been carried out yet, so that it can share one loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Unsupported(RuntimeError):
    """The graph does something that there is no native code for."""


def _operator(op: str, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    return lambda a, b: apply(op, b, a) if reflected else apply(op, a, b)


@dataclass(frozen=True, eq=False)
class Expr:
    """A primitive operation on `operands`, which broadcast as tensors do.

    `load` reads the tensor in `data`, and `constant` is the number there. `take` reads the tensor
    too, but `stride` further on for each unit of its operand.
    """

    op: str
    operands: tuple[Expr, ...]
    dtype: torch.dtype
    shape: tuple[int, ...]
    data: Any = None
    stride: int = 0

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __and__, __or__ = _operator("and"), _operator("or")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")

    def __neg__(self) -> Expr:
        return self * -1

    def to(self, dtype: torch.dtype) -> Expr:
        if self.op == "constant":
            return constant(self.data, dtype)
        if dtype == self.dtype:
            return self
        return apply("ne", self, 0) if dtype == torch.bool else self._as("cast", dtype)

    def view(self, dtype: torch.dtype) -> Expr:
        """The same bits, as another type."""
        return self._as("bitcast", dtype)

    def _as(self, op: str, dtype: torch.dtype) -> Expr:
        return Expr(op, (self,), dtype, self.shape)


COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def load(tensor: Tensor) -> Expr:
    return Expr("load", (), tensor.dtype, tuple(tensor.shape), tensor)


def constant(value: float, dtype: torch.dtype) -> Expr:
    return Expr(
        "constant", (), dtype, (), torch.tensor(value, dtype=torch.float64).to(dtype).item()
    )


def apply(op: str, *operands: Expr | float) -> Expr:
    """A primitive on operands of one type, which any plain numbers among them take."""
    alike = _alike(operands)
    dtype = torch.bool if op in COMPARISONS else alike[0].dtype
    return Expr(op, alike, dtype, np.broadcast_shapes(*(each.shape for each in alike)))


def where(condition: Expr, chosen: Expr | float, other: Expr | float) -> Expr:
    operands = condition, *_alike((chosen, other))
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    return Expr("select", operands, operands[1].dtype, shape)


def terms(*roots: Expr) -> Iterator[Expr]:
    """Each distinct part of these expressions."""
    seen, waiting = set(), list(roots)
    while waiting:
        if (term := waiting.pop()) not in seen:
            seen.add(term)
            waiting += term.operands
            yield term


def _alike(operands: tuple[Expr | float, ...]) -> tuple[Expr, ...]:
    dtype = next(each.dtype for each in operands if isinstance(each, Expr))
    return tuple(each if isinstance(each, Expr) else constant(each, dtype) for each in operands)
