"""A model as one C99 header, which allocates nothing and needs only the standard library."""

import math
import re
import textwrap
from collections.abc import Iterable

import numpy as np

from nnfit.inference.export import arithmetic as terms
from nnfit.inference.export.arithmetic import Arithmetic, Positions, Vector, bare
from nnfit.inference.export.portable import Portable, render


def c_header(model: Portable, name: str = "nnfit", real: str = "double") -> str:
    """`name` begins every identifier, and `real` is double or float."""
    code = _Code(model.arithmetic, name, real)
    return render(
        "model.h.jinja",
        model,
        {"comment": _comment, "strings": lambda texts: _listed(map(_string, texts))},
        name=name,
        NAME=name.upper(),
        real=real,
        code=code,
    )


class _Code:
    """The statements of the one function that computes, and the arrays that they need."""

    def __init__(self, arithmetic: Arithmetic, name: str, real: str) -> None:
        self.words = {"name": name, "real": real, "f": "f" if real == "float" else ""}
        self.arrays: dict[str, str] = {}  # declarations, with NAME for the name -> names
        self.names = {step: f"v{n}" for step, n in arithmetic.variables().items()}
        self.variables = {name: step.size for step, name in self.names.items()}
        self.names[arithmetic.row] = "inputs"
        self.statements: dict[str, list[str]] = {}  # those that each output adds
        for output, vector in arithmetic.outputs.items():
            lines = [line for step in arithmetic.stages[output] for line in self.step(step)]
            self.statements[output] = [*lines, self.delivery(output, vector)]

    def delivery(self, output: str, vector: Vector) -> str:
        value = self.element(vector, vector.size)
        if output == "out_of_range":
            return f"details->{output} = (int){value};"
        array = "outputs" if output == "prediction" else f"details->{output}"
        return _loop(array, 0, vector.size, f"(int){value}" if output == "choice" else value)

    def calls(self, helper: str) -> bool:
        call = f"{self.words['name']}_{helper}("
        return any(call in line for lines in self.statements.values() for line in lines)

    def step(self, vector: Vector) -> list[str]:
        name = self.names[vector]
        if isinstance(vector, terms.Join):
            return [_loop(name, at, v.size, self.element(v, v.size)) for at, v in vector.parts]
        return [_loop(name, 0, vector.size, self.expression(vector))]

    def element(self, vector: Vector, size: int) -> str:
        """Element `i` of `vector`, in a loop of `size` turns."""
        if isinstance(vector, terms.Constant) and vector.size == 1:
            return self.number(vector.values[0])
        if vector in self.names or isinstance(vector, terms.Constant):
            return f"{self.array(vector)}[{'i' if vector.size == size > 1 else 0}]"
        return self.expression(vector)

    def expression(self, vector: Vector) -> str:
        name, first = self.words["name"], vector.sources[0]
        match vector:
            case terms.Apply():
                operands = (self.element(source, vector.size) for source in vector.sources)
                return vector.spelled("c", operands, **self.words)
            case terms.Pick():
                return f"{self.array(first)}[{self.position(vector.positions)}]"
            case terms.Gather():
                place = self.element(vector.sources[1], vector.size)
                return f"{name}_look_up({self.array(first)}, {first.size}, {place})"
            case terms.Reduce():
                run = self.pointer(first, np.arange(vector.size) * vector.length)
                return f"{name}_{vector.function}_of({run}, {vector.length})"
            case terms.Product():
                starts = vector.starts(np.arange(vector.size))
                runs = ", ".join(map(self.pointer, vector.sources, starts, strict=True))
                return f"{name}_dot({runs}, {vector.length})"
        raise AssertionError(type(vector))

    def pointer(self, vector: Vector, starts: Positions) -> str:
        return f"{self.array(vector)} + {self.position(starts)}".removesuffix(" + 0")

    def position(self, positions: Positions) -> str:
        """`positions[i]` as a formula, where they are the strides of one or two axes."""
        start, steps = int(positions[0]), np.diff(positions)
        inner = int(steps[0]) if len(steps) else 0
        period = int(np.argmax(steps != inner)) + 1 if (steps != inner).any() else None
        parts = [(inner, "i")]
        if period:
            outer, i = int(positions[period]) - start, np.arange(len(positions))
            if (positions != start + i // period * outer + i % period * inner).any():
                kind = "unsigned short" if positions.max() < 2**16 else "long"
                return f"{self.declare(kind, list(map(str, positions)))}[i]"
            parts = [(outer, f"i / {period}"), (inner, f"i % {period}")]
        strides = [index if by == 1 else f"{index} * {by}" for by, index in parts if by]
        return " + ".join([str(start)] * bool(start) + strides) or "0"

    def array(self, vector: Vector) -> str:
        if isinstance(vector, terms.Constant):
            return self.declare(self.words["real"], list(map(self.number, vector.values)))
        return self.names[vector]

    def declare(self, kind: str, numbers: list[str]) -> str:
        declaration = f"static const {kind} NAME[{len(numbers)}] = {_listed(numbers)};"
        return self.arrays.setdefault(declaration, f"{self.words['name']}_c{len(self.arrays) + 1}")

    def number(self, value: float) -> str:
        with np.errstate(over="ignore"):
            rounded = np.float32(value) if self.words["f"] else np.float64(value)
        if math.isfinite(rounded):
            return str(rounded) + self.words["f"]
        special = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return f"({self.words['real']}){special}"


def _loop(array: str, start: int, size: int, value: str) -> str:
    if size == 1:
        line = f"{array}[{start}] = {bare(value)};"
    else:
        place = f"{start} + i" if start else "i"
        line = f"for (i = 0; i < {size}; i++) {array}[{place}] = {bare(value)};"
    return textwrap.fill(line, 96, subsequent_indent="    ", break_on_hyphens=False)


def _listed(items: Iterable[str]) -> str:
    """An initializer, in lines that fit the page."""
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > 94:
            lines.append("")
        lines[-1] += f" {item},"
    return "{\n" + "".join(f"   {line}\n" for line in lines) + "}"


def _string(text: str) -> str:
    """A literal of the UTF-8 bytes. `?` is escaped too, since it can begin a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'


def _comment(text: str) -> str:
    """`text` such that it can neither end a comment nor join the next line to it."""
    visible = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", f'"{visible}"')
