"""What text and ratings share: a table of which a few named columns are the input."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct, structs
from pandas import DataFrame, Series

from nnfit import config
from nnfit.data.assembly import Roles, load_table
from nnfit.data.dataset import Dataset
from nnfit.data.tables import Column, TableEncoder
from nnfit.data.tables.survey import Survey
from nnfit.errors import UserError


class Fields(Struct, frozen=True):
    """The input columns of the training table, and how to find them in another."""

    names: tuple[str, ...]
    header: tuple[str, ...]
    targets: tuple[str, ...]
    sheet: str | int | None = None

    @property
    def table(self) -> TableEncoder:
        columns = tuple(Column(name, "category") for name in self.names)
        return TableEncoder(columns, self.header, self.targets, sheet=self.sheet)

    def cells(self, frame: DataFrame) -> list[Series]:
        return list(self.table.cells(frame, self.names).values())


def assign(survey: Survey, inputs: dict[str, str], targets: list[str]) -> Fields:
    """Give each of the `inputs` its role, by name, and say what becomes of the other columns."""
    used = [*inputs.values(), *targets]
    if repeated := [name for name in used if used.count(name) > 1]:
        keys = ", ".join(f"data.{role}" for role in (*inputs, "target"))
        raise UserError(f"Column {repeated[0]} has two roles. Give {keys} a column each.")
    taken = {name: role for role, name in inputs.items()}
    for key, use in (("group", "groups"), ("time", "orders"), ("weight", "weighs")):
        for name in survey.named(key):
            taken[name] = f"{taken[name]}; {use} the rows" if name in taken else f"{use} the rows"
    survey.taken |= dict.fromkeys(survey.frame, "not used") | taken
    return Fields(tuple(inputs.values()), tuple(survey.frame), tuple(targets), survey.options.sheet)


def free_columns(survey: Survey) -> list[str]:
    """The columns that no option has given a use, apart from the roles of input and target."""
    taken = [*survey.named("time"), *survey.named("weight")]
    return [name for name in survey.frame if name not in taken]


def load_fields(
    options: config.Data, begin: Callable[[Survey], Roles], write_synthetic: Callable[[Path], None]
) -> Dataset:
    """Read `options.path`, or else a generated table."""
    if options.path is not None:
        return load_table(options, begin)
    with TemporaryDirectory() as folder:
        write_synthetic(path := Path(folder, "synthetic.csv"))
        dataset = load_table(structs.replace(options, path=str(path)), begin)
    note = "The rows are synthetic. Give data.path to train on your own."
    return replace(dataset, notes=[note, *dataset.notes])
