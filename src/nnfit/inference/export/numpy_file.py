"""A model as one Python file, which needs only NumPy."""

import math
from typing import Any

import numpy as np
import torch

from nnfit.inference.export import arithmetic as terms
from nnfit.inference.export.arithmetic import Arithmetic, Vector, bare
from nnfit.inference.export.portable import Portable, gap_words, render


def numpy_file(model: Portable, real: str = "float64") -> str:
    filters = {"literal": ascii, "gap_words": gap_words}
    return render("model.py.jinja", model, filters, real=real, code=_Code(model.arithmetic, real))


def float32_error(model: Portable, rows: int = 1000) -> float | None:
    """The most that float32 changes an output, over random rows within the training range."""
    if (extent := model.exported.extent) is None:
        return None
    low, high = extent.nan_to_num(math.nan, math.nan, math.nan).numpy()
    x = low + (high - low) * np.random.default_rng(0).random((rows, len(low)))
    x = np.where([column.kind == "category" for column in model.columns], x.round(), x)
    module: dict[str, Any] = {}
    exec(numpy_file(model, "float32"), module)
    exact = model.exported.model(torch.from_numpy(x)).numpy()
    return float(np.abs(module["_compute"](x, False)["prediction"] - exact).max())


class _Code:
    """Statements on arrays of shape (rows, size), and the constants that they need."""

    def __init__(self, arithmetic: Arithmetic, real: str) -> None:
        self.real = np.dtype(real).type
        self.arrays: dict[str, str] = {}  # definitions -> names
        self.names = {step: f"v{n}" for step, n in arithmetic.variables().items()}
        self.names[arithmetic.row] = "x"
        self.statements = {
            output: [
                *(f"{self.names[step]} = {bare(self.expression(step))}" for step in steps),
                f"found[{output!r}] = {self.rows(arithmetic.outputs[output])}",
            ]
            for output, steps in arithmetic.stages.items()
        }

    def value(self, vector: Vector) -> str:
        if not isinstance(vector, terms.Constant):
            return self.names.get(vector) or self.expression(vector)
        if vector.size == 1 and math.isfinite(vector.values[0]):
            number = self.real(vector.values[0])
            return str(number) if self.real is np.float64 else f"_REAL({number})"
        return self.declare(vector.values.astype(self.real), "_REAL")

    def rows(self, vector: Vector) -> str:
        """The value, repeated for every row even if it is constant."""
        value = self.value(vector)
        return value if vector.sources else f"np.broadcast_to({value}, (len(x), {vector.size}))"

    def expression(self, vector: Vector) -> str:
        first = vector.sources[0]
        match vector:
            case terms.Apply():
                return vector.spelled("numpy", map(self.value, vector.sources))
            case terms.Join():
                return f"np.hstack([{', '.join(map(self.rows, vector.sources))}])"
            case terms.Pick():
                is_run = (np.diff(vector.positions) == 1).all()
                run = f"{vector.positions[0]}:{vector.positions[-1] + 1}"
                places = run if is_run else self.declare(vector.positions, "int")
                return f"{self.value(first)}[:, {places}]"
            case terms.Gather():
                return f"_look_up({self.rows(first)}, {self.value(vector.sources[1])})"
            case terms.Reduce():
                runs = f"{self.value(first)}.reshape(-1, {vector.size}, {vector.length})"
                return f"{runs}.{vector.function}(axis=2)"
            case terms.Product():
                groups = vector.size // (vector.rows * vector.units)
                sources = ", ".join(map(self.value, vector.sources))
                sizes = f"{groups}, {vector.rows}, {vector.units}, {vector.length}"
                return f"_product({sources}, {sizes})"
        raise AssertionError(type(vector))

    def declare(self, values: np.ndarray, dtype: str) -> str:
        """As text, since Python takes long to compile a long list."""
        each = 4 if dtype == "_REAL" else 20
        starts = range(0, len(values), each)
        lines = "\n".join(" ".join(map(str, values[start : start + each])) for start in starts)
        definition = f'np.array("""\n{lines}\n""".split(), {dtype})'
        return self.arrays.setdefault(definition, f"_c{len(self.arrays) + 1}")
