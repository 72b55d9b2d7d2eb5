"""Writing LLVM's IR: instructions, loops, and expressions on vectors."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import torch

from nnfit.engines.stacked.native.expressions import COMPARISONS, Expr, Unsupported

Count = str | int  # the name of a 64-bit value, or a number that is known already

TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "i1",
}
INTRINSICS = ("sqrt", "fabs", "copysign", "floor")
INSTRUCTIONS = ("add", "sub", "mul", "div", "and", "or", "xor", "shl", "ashr")


def scalar(dtype: torch.dtype) -> str:
    if dtype not in TYPES:
        raise Unsupported(f"there is no native code for {dtype}")
    return TYPES[dtype]


def vector(dtype: torch.dtype, lanes: int) -> str:
    return f"<{lanes} x {scalar(dtype)}>"


def literal(value: float, dtype: torch.dtype) -> str:
    """A vector with `value` in every lane."""
    text = f"0x{struct.pack('>d', value).hex()}" if dtype.is_floating_point else int(value)
    return f"splat ({scalar(dtype)} {text})"


def numbers(values: Sequence[int]) -> str:
    return f"<{len(values)} x i32> <{', '.join(f'i32 {value}' for value in values)}>"


class Function:
    """The body of one function. Values go by their names, such as `%v7`."""

    def __init__(self, signature: str) -> None:
        self.lines, self.block = [f"define {signature} nounwind {{", "entry:"], "entry"
        self.declarations: set[str] = set()
        self._numbers = count()
        self._known: dict[str, str] = {}  # instructions that have run by now, whatever the path

    def __str__(self) -> str:
        return "\n".join([*self.lines, "ret void", "}"])

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def read(self, instruction: str) -> str:
        """The result of an instruction that may give another each time."""
        self.do(f"{(name := f'%v{next(self._numbers)}')} = {instruction}")
        return name

    def value(self, instruction: str) -> str:
        """The result of an instruction, which is written only if it is not yet at hand."""
        if instruction not in self._known:
            self._known[instruction] = self.read(instruction)
        return self._known[instruction]

    def offset(self, pointer: str, steps: Count, size: int = 1) -> str:
        """`pointer`, moved on by `steps` times `size` bytes."""
        if not steps or not size:
            return pointer
        return self.value(f"getelementptr [{size} x i8], ptr {pointer}, i64 {steps}")

    @contextmanager
    def loop(
        self, stop: Count, step: int = 1, carried: list[str] | None = None, kind: str = ""
    ) -> Iterator[Count]:
        """Yields a counter that starts at 0. The body runs at least once, and may replace the
        values in `carried`, of type `kind`, for the next round and for what follows."""
        if isinstance(stop, int) and stop <= step:
            yield 0
            return
        before, label, known = self.block, f"loop{next(self._numbers)}", dict(self._known)
        carried = [] if carried is None else carried
        first, self.block = ["0", *carried], label
        self.lines += [f"br label %{label}", f"{label}:"]
        top, names = len(self.lines), [f"%{label}.{n}" for n in range(len(first))]
        carried[:] = names[1:]
        yield names[0]
        last = [self.read(f"add nsw i64 {names[0]}, {step}"), *carried]
        self.lines[top:top] = [
            f"{name} = phi {kind if n else 'i64'} [{start}, %{before}], [{end}, %{self.block}]"
            for n, (name, start, end) in enumerate(zip(names, first, last, strict=True))
        ]
        more = self.read(f"icmp slt i64 {last[0]}, {stop}")
        self.lines += [f"br i1 {more}, label %{label}, label %{label}.end", f"{label}.end:"]
        self.block, self._known = f"{label}.end", known

    def splat(self, single: str, element: str, lanes: int) -> str:
        """A vector of one lane, repeated."""
        kind = f"<1 x {element}>"
        return self.value(f"shufflevector {kind} {single}, {kind} poison, {numbers([0] * lanes)}")

    def lanes_before(self, stop: int, start: Count, lanes: int) -> str:
        """A mask of the lanes whose index, counted from `start`, is less than `stop`."""
        left = self.value(f"trunc i64 {self.value(f'sub i64 {stop}, {start}')} to i32")
        limit = self.splat(self.value(f"bitcast i32 {left} to <1 x i32>"), "i32", lanes)
        return self.value(f"icmp slt {numbers(range(lanes))}, {limit}")

    def evaluate(self, root: Expr, lanes: int, read: Callable[[Expr], str]) -> str:
        """One vector of an expression, whose loads `read` gives."""
        names: dict[Expr, str] = {}

        def visit(term: Expr) -> str:
            if term not in names:
                if term.op in ("load", "take"):
                    names[term] = read(term)
                else:
                    names[term] = self._primitive(term, list(map(visit, term.operands)), lanes)
            return names[term]

        return visit(root)

    def _primitive(self, term: Expr, operands: list[str], lanes: int) -> str:
        if term.op == "constant":
            return literal(term.data, term.dtype)
        op, source, result = term.op, term.operands[-1].dtype, vector(term.dtype, lanes)
        kind, is_real = vector(source, lanes), source.is_floating_point
        if op in COMPARISONS:
            real, whole = ("une", op) if op == "ne" else (f"o{op}", op if op == "eq" else f"s{op}")
            test = f"fcmp {real}" if is_real else f"icmp {whole}"
            return self.value(f"{test} {kind} {', '.join(operands)}")
        if op in INSTRUCTIONS:
            # `contract` lets a product and a sum be fused, and allows no other change.
            return self.value(
                f"{f'f{op} contract' if is_real else op} {kind} {', '.join(operands)}"
            )
        if op == "select":
            mask, a, b = operands
            return self.value(f"select <{lanes} x i1> {mask}, {kind} {a}, {kind} {b}")
        if op in ("cast", "bitcast"):
            cast = op if op == "bitcast" else _cast(source, term.dtype)
            converted = self.value(f"{cast} {kind} {operands[0]} to {result}")
            return self.value(f"freeze {result} {converted}") if cast == "fptosi" else converted
        if op in INTRINSICS:
            typed = ", ".join(f"{kind} {operand}" for operand in operands)
            return self.value(f"call {kind} @llvm.{op}({typed})")
        return self._from_library(op + "f" * (source == torch.float32), operands, source, lanes)

    def _from_library(self, name: str, operands: list[str], dtype: torch.dtype, lanes: int) -> str:
        """A function of the C library, lane by lane."""
        one, kind, result = scalar(dtype), vector(dtype, lanes), "poison"
        self.declarations.add(f"declare {one} @{name}({', '.join([one] * len(operands))})")
        for lane in range(lanes):
            parts = (self.value(f"extractelement {kind} {each}, i32 {lane}") for each in operands)
            answer = self.value(f"call {one} @{name}({', '.join(f'{one} {p}' for p in parts)})")
            result = self.value(f"insertelement {kind} {result}, {one} {answer}, i32 {lane}")
        return result


def _cast(source: torch.dtype, target: torch.dtype) -> str:
    is_wider = target.itemsize > source.itemsize
    if source.is_floating_point:
        return "fptosi" if not target.is_floating_point else "fpext" if is_wider else "fptrunc"
    if source == torch.bool:
        return "uitofp" if target.is_floating_point else "zext"
    return "sitofp" if target.is_floating_point else "sext" if is_wider else "trunc"
