"""What the exports that need no runtime share: a table model's columns and its arithmetic."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from nnfit.data.tables.cells import NO_LABEL, NO_VALUE
from nnfit.data.tables.columns import Column
from nnfit.inference.export.arithmetic import Arithmetic
from nnfit.inference.export.exported import Exported
from nnfit.inference.export.tracing import trace
from nnfit.runs.files import SIGNATURE

_FORMS = {
    "category": "a category's code",
    "date": "days since 1970",
    "time": "a share of a day",
    "word": "1 or 0",
}


class OutputColumn(NamedTuple):
    """One of the columns that `nnfit predict` adds, and where the arithmetic has its value."""

    name: str
    output: str
    position: int
    labels: tuple[str, ...] = ()  # if the value is a class's index


class Portable:
    """A table model, as the C header, the NumPy file and the workbook each need it."""

    def __init__(self, exported: Exported) -> None:
        self.exported, self.level, self.outputs = exported, exported.level, exported.output_names
        self.columns: Sequence[Column] = exported.signature.columns or [
            Column(f"x{n}", "number") for n in range(1, exported.signature.example.shape[1] + 1)
        ]
        self.spec = exported.model.spec
        self.is_one_quantity = self.spec.out_features == 1 and not self.spec.targets[0].classes

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return trace(self.exported.details, len(self.columns))

    @property
    def results(self) -> list[OutputColumn]:
        results = []
        for index, (target, at) in enumerate(zip(self.spec.targets, self.spec.slices, strict=True)):
            own = [OutputColumn(name, name, at.start) for name in ("prediction", "lower", "upper")]
            if target.classes:
                own = [OutputColumn("prediction", "choice", index, target.classes)]
                labels = enumerate(target.classes, start=at.start)
                own += [OutputColumn(f"p_{label}", "prediction", place) for place, label in labels]
            suffix = f"_{target.name}" if len(self.spec.targets) > 1 else ""
            results += [result._replace(name=result.name + suffix) for result in own]
        return [*results, OutputColumn("out_of_range", "out_of_range", 0)]

    def form(self, index: int) -> str:
        """What an input holds, in words."""
        column = self.columns[index]
        form = _FORMS.get(column.kind, "a number")
        if column.kind != "number" or (extent := self.exported.extent) is None:
            return form
        return f"{form}, {extent[0, index]:.7g} to {extent[1, index]:.7g} in training"


def heading(column: Column) -> str:
    """An input's name. A column of free text has an input for each of its words."""
    return f"{column.name} has {column.levels[0]}" if column.kind == "word" else column.name


def gap_words(column: Column) -> list[str]:
    """The text that `nnfit predict` takes for a gap. Beside numbers its case does not matter."""
    if column.kind == "category":
        return sorted({*NO_LABEL, *column.missing} - {*column.levels})
    return sorted({*NO_VALUE, *map(str.casefold, column.missing)})


def render(template: str, model: Portable, filters: dict[str, Callable], **context: Any) -> str:
    """Fill a template of source code. Users' text must pass through one of the `filters`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= filters | {"heading": heading}
    shared = {"model": model, "columns": model.columns, "targets": model.spec.targets}
    return environment.get_template(template).render(shared, signature=SIGNATURE, **context)
