"""A model's arithmetic for one row, in terms so few that C, NumPy and a spreadsheet all have them.

Every value is a vector of real numbers: a truth is 0 or 1, a code is a whole number, and a gap is
NaN. `tracing` describes a model in these terms, and each format only spells them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Positions = NDArray[np.int64]


class Spelling(NamedTuple):
    """A function of {0}, {1} and so on, in each format.

    In C, {f} is the suffix of <math.h>'s float functions and {name} the prefix of the header's own.
    A spreadsheet has no NaN, for which #N/A stands, and no infinity.
    """

    c: str
    numpy: str
    sheet: str


def _operator(sign: str) -> Spelling:
    return Spelling(f"({{0}} {sign} {{1}})", f"({{0}} {sign} {{1}})", f"({{0}}{sign}{{1}})")


def _comparison(sign: str) -> Spelling:
    test = f"({{0}} {sign} {{1}})"
    sheet = f"_xlfn.IFNA(IF({{0}}{sign.replace('==', '=')}{{1}},1,0),0)"
    return Spelling(f"({{real}}){test}", f"{test}.astype(_REAL)", sheet)


def _call(c: str, numpy: str, sheet: str) -> Spelling:
    return Spelling(f"{c}{{f}}({{0}})", f"{numpy}({{0}})", sheet)


FUNCTIONS = {
    "add": _operator("+"),
    "sub": _operator("-"),
    "mul": _operator("*"),
    "div": _operator("/"),
    "lt": _comparison("<"),
    "le": _comparison("<="),
    "eq": _comparison("=="),
    "isnan": Spelling("({real})!!isnan({0})", "np.isnan({0}).astype(_REAL)", "IF(ISNA({0}),1,0)"),
    "where": Spelling("({0} != 0 ? {1} : {2})", "np.where({0}, {1}, {2})", "IF({0},{1},{2})"),
    "maximum": Spelling("{name}_max({0}, {1})", "np.maximum({0}, {1})", "MAX({0},{1})"),
    "minimum": Spelling("{name}_min({0}, {1})", "np.minimum({0}, {1})", "MIN({0},{1})"),
    "pow": Spelling("pow{f}({0}, {1})", "np.power({0}, {1})", "POWER({0},{1})"),
    "abs": _call("fabs", "np.abs", "ABS({0})"),
    "asinh": _call("asinh", "np.arcsinh", "ASINH({0})"),
    "atan": _call("atan", "np.arctan", "ATAN({0})"),
    "cos": _call("cos", "np.cos", "COS({0})"),
    "erf": _call("erf", "_erf", "ERF({0})"),
    "exp": _call("exp", "np.exp", "EXP(MIN({0},700))"),
    "expm1": _call("expm1", "np.expm1", "(EXP(MIN({0},700))-1)"),
    "floor": _call("floor", "np.floor", "INT({0})"),
    "log": _call("log", "np.log", "LN({0})"),
    "log1p": _call("log1p", "np.log1p", "LN(1+{0})"),
    "sin": _call("sin", "np.sin", "SIN({0})"),
    "sqrt": _call("sqrt", "np.sqrt", "SQRT({0})"),
    "tanh": _call("tanh", "np.tanh", "TANH({0})"),
    "trunc": _call("trunc", "np.trunc", "TRUNC({0})"),
}
# The number that changes nothing, by the operand that it is.
_NEUTRAL = {"add": {0: 0, 1: 0}, "sub": {1: 0}, "mul": {0: 1, 1: 1}, "div": {1: 1}}
LONGEST_EXPRESSION = 12  # vectors; a longer one is hard to read, and a cell's formula has a limit


@dataclass(frozen=True, eq=False)
class Vector:
    """`size` numbers, computed from the vectors in `sources`."""

    size: int
    sources: tuple[Vector, ...]


class Input(Vector):
    """The encoded row."""


@dataclass(frozen=True, eq=False)
class Constant(Vector):
    values: NDArray[np.float64] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Apply(Vector):
    """One of `FUNCTIONS`, element by element. A source of size 1 serves every element."""

    function: str

    def spelled(self, kind: str, operands: Iterable[str], **words: str) -> str:
        """`kind` is a field of `Spelling`. An argument of a call needs no brackets of its own."""
        form = getattr(FUNCTIONS[self.function], kind)
        arguments = re.findall(r"(?<=[(,]) ?\{(\d)\}(?=[,)])", form)
        texts = (bare(text) if str(n) in arguments else text for n, text in enumerate(operands))
        return form.format(*texts, **words)


@dataclass(frozen=True, eq=False)
class Pick(Vector):
    """The source's elements at fixed positions."""

    positions: Positions


class Gather(Vector):
    """The first source's elements at the positions that the second holds, or NaN outside it."""


class Join(Vector):
    """The sources, end to end."""

    @property
    def parts(self) -> list[tuple[int, Vector]]:
        """Each source, after the position at which it starts."""
        starts = accumulate((source.size for source in self.sources[:-1]), initial=0)
        return list(zip(starts, self.sources, strict=True))


@dataclass(frozen=True, eq=False)
class Reduce(Vector):
    """The sum or the max of each run of `length` elements."""

    function: str
    length: int


@dataclass(frozen=True, eq=False)
class Product(Vector):
    """(groups, rows, length) by (groups, units, length) -> (groups, rows, units).

    A linear layer is one group and one row, with its weights as the second source.
    """

    rows: int
    units: int
    length: int

    def starts(self, i: Any) -> tuple[Any, Any]:
        """Where the runs of element `i`, or of an array of them, start in the two sources."""
        row, unit = divmod(i, self.units)
        return row * self.length, (row // self.rows * self.units + unit) * self.length


class Builder:
    """Makes vectors. It makes the same one only once, and none that would change nothing."""

    def __init__(self) -> None:
        self.made: dict[tuple, Vector] = {}

    def make(self, kind: type[Vector], size: int, sources: Iterable[Vector], *more: Any) -> Vector:
        sources = tuple(sources)
        key = (kind, sources, *(x.tobytes() if isinstance(x, np.ndarray) else x for x in more))
        return self.made.setdefault(key, kind(size, sources, *more))

    def constant(self, values: ArrayLike) -> Vector:
        flat = np.asarray(values, np.float64).ravel()
        return self.make(Constant, flat.size, (), flat)

    def apply(self, function: str, *sources: Vector) -> Vector:
        """The result may have size 1 if all its elements would be the same."""
        size = max(source.size for source in sources)
        if function == "where" and sources[1] is sources[2]:
            return sources[1]
        for place, number in _NEUTRAL.get(function, {}).items():
            neutral, other = sources[place], sources[1 - place]
            if isinstance(neutral, Constant) and (neutral.values == number).all():
                return other
        return self.make(Apply, size, sources, function)

    def join(self, parts: Sequence[Vector]) -> Vector:
        size = sum(part.size for part in parts)
        return parts[0] if len(parts) == 1 else self.make(Join, size, parts)

    def pick(self, source: Vector, positions: Positions) -> Vector:
        if np.array_equal(positions, np.arange(source.size)):
            return source
        match source:
            case Constant():
                return self.constant(source.values[positions])
            case Pick():
                return self.pick(source.sources[0], source.positions[positions])
            case Join():
                # Going to the parts leaves out those that nothing reads, unless they alternate.
                starts, parts = zip(*source.parts, strict=True)
                owners = np.searchsorted(starts, positions, side="right") - 1
                edges = [0, *np.flatnonzero(np.diff(owners)) + 1, len(positions)]
                if len(edges) <= len(parts) + 1:
                    runs = ((owners[a], positions[a:b]) for a, b in pairwise(edges))
                    return self.join([self.pick(parts[n], run - starts[n]) for n, run in runs])
        return self.make(Pick, len(positions), [source], positions)


class Arithmetic:
    """The order in which to compute `outputs`, and which vectors have to be kept on the way.

    A vector that is not one of the `steps` is written out inside the one expression that reads it.
    """

    def __init__(self, row: Input, outputs: dict[str, Vector]) -> None:
        self.row, self.outputs = row, outputs
        seen: set[Vector] = set()
        stages = {name: list(_sources_first(output, seen)) for name, output in outputs.items()}
        vectors = list(chain(*stages.values()))
        readers = Counter(source for vector in vectors for source in vector.sources)
        kept = {*outputs.values(), *(v for v in vectors if readers[v] > 1 or isinstance(v, Join))}
        for vector in vectors:
            kept.update(source for source in vector.sources if not _in_step(vector, source))
        lengths: dict[Vector, int] = {}
        for vector in vectors:
            lengths[vector] = 1 + sum(lengths[s] for s in vector.sources if s not in kept)
            if lengths[vector] > LONGEST_EXPRESSION:
                kept.add(vector)
        kept = {vector for vector in kept if vector.sources}
        # The steps that each output adds to those of the outputs before it.
        self.stages = {name: [v for v in stage if v in kept] for name, stage in stages.items()}
        self.steps = list(chain(*self.stages.values()))

    def variables(self) -> dict[Vector, int]:
        """A variable's number for each step. One that is no longer read serves a later step."""
        steps = set(self.steps)

        def read_by(vector: Vector) -> Iterator[Vector]:
            for source in vector.sources:
                yield from [source] if source in steps else read_by(source)

        last_reader = {source: step for step in self.steps for source in read_by(step)}
        numbers: dict[Vector, int] = {}
        free: dict[int, list[int]] = {}  # by size
        count = 0
        for step in self.steps:
            if not free.setdefault(step.size, []):
                free[step.size].append(count := count + 1)
            numbers[step] = free[step.size].pop()
            for source in dict.fromkeys(read_by(step)):
                if last_reader[source] is step and source not in self.outputs.values():
                    free[source.size].append(numbers[source])
        return numbers


def bare(expression: str) -> str:
    """`expression` without the brackets round the whole of it, if it has them."""
    depths = accumulate((letter == "(") - (letter == ")") for letter in expression[:-1])
    return expression[1:-1] if expression[0] == "(" and all(depths) else expression


def _in_step(reader: Vector, source: Vector) -> bool:
    """Whether `reader` needs each element of `source` once, and in order."""
    if isinstance(reader, Gather):
        return source is not reader.sources[0]
    return isinstance(reader, Join) or (isinstance(reader, Apply) and source.size == reader.size)


def _sources_first(output: Vector, seen: set[Vector]) -> Iterator[Vector]:
    """Each vector not yet `seen`, after its sources. A deep network would outrun recursion."""
    stack = [(output, False)]
    while stack:
        vector, is_ready = stack.pop()
        if is_ready:
            yield vector
        elif vector not in seen:
            seen.add(vector)
            stack += [(vector, True), *((source, False) for source in reversed(vector.sources))]
