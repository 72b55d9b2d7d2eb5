"""Which columns of a training table become inputs, and as what."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from msgspec.structs import replace
from pandas import DataFrame, Series

from nnfit import config
from nnfit.data.tables import columns, dates, numeric, screening
from nnfit.data.tables.cells import Floats, Mask
from nnfit.data.tables.codes import Missing
from nnfit.data.tables.columns import Column
from nnfit.data.tables.layout import find_column, handle, headerless, several
from nnfit.spec import Target


@dataclass
class Inputs:
    """The columns still in use with their encoded cells, and why each other one is not."""

    frame: DataFrame
    options: config.Data
    missing: Missing
    columns: dict[str, Column] = field(default_factory=dict)
    values: dict[str, Floats] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.types = columns.stated_types(self.frame, self.options)
        self.chosen = self._named("inputs")
        self.wanted = self.chosen | set(self.types)  # never left out by a rule
        self.thousands = numeric.thousands_mark(self.frame, self.options.decimal)

    def read(self, targets: list[str]) -> None:
        """Encode every candidate, and learn the table's missing-value codes."""
        dropped, groups = self._named("drop"), self._named("group")
        for name in (name for name in self.frame if name not in targets):
            if name in dropped:
                self.left_out[name] = "left out by data.drop"
            elif name in self._named("weight"):
                self.left_out[name] = "weighs the rows"
            elif name in groups and name not in self.chosen:
                self.left_out[name] = "groups the rows"
            elif self.chosen and name not in self.wanted:
                self.left_out[name] = "left out: not in data.inputs"
            else:
                self._read(name)
        numbers = [name for name, column in self.columns.items() if column.kind == "number"]
        answers = [numeric.read_numbers(self.frame[name], self.thousands or "") for name in targets]
        self.missing = self.missing.learning(
            [*(self.values[name] for name in numbers), *(values for values, _ in answers)]
        )
        codes, notes = self.missing.mask_({name: self.values[name] for name in numbers})
        self.notes += notes
        for name in numbers:
            self.columns[name] = replace(self.columns[name], codes=codes[name])

    def keep_rows(self, rows: Mask) -> None:
        self.frame = self.frame[rows]
        for name, values in self.values.items():
            self.values[name] = values[rows]

    def screen(self, targets: tuple[Target, ...], answers: Floats) -> None:
        """Leave out what would mislead the fit, but never the last input."""
        for name in self._unasked():
            if reason := screening.constant(self.values[name], self.columns[name].kind):
                self._leave_out(name, reason)
        for name in self._unasked():
            if self.columns[name].kind == "number" and len(self.columns) > 1:
                self._screen_identifier(name)
        # A lone reading that tells a quantity is just a good calibration.
        if len(self.columns) > 1 or any(target.classes for target in targets):
            self._screen_giveaways(targets, answers)
        for name, column in self.columns.items():
            values = self.values[name]
            cycles = dates.periods(values, column.kind) if column.kind in ("date", "time") else ()
            self.columns[name] = replace(column, gaps=bool(np.isnan(values).any()), periods=cycles)

    def _read(self, name: str) -> None:
        cells, stated, words = self.frame[name], self.types.get(name), self.missing.words
        kind = columns.find_kind(cells, stated, words)
        if kind == "number":
            values = columns.read_measurements(
                cells, self.thousands, words, stated is not None, handle(self.frame, name)
            )
            if values is not None:
                self._use_number(cells, values)
                return
        if kind in ("date", "time"):
            self._use(columns.learn_calendar(cells, kind, self.options.dayfirst, words))
        elif name in self.wanted or not screening.is_free_text(cells):
            self._use(columns.learn_category(cells, words))
        else:
            reason = f"identifier or free text, such as {str(cells.dropna().iloc[0])[:30]!r}"
            self._leave_out(name, reason)

    def _screen_identifier(self, name: str) -> None:
        values = self.values[name]
        unnamed = name == "column_1" and not headerless(list(self.frame))
        if screening.numbers_records(name, values, unnamed):
            if len(np.unique(values)) > min(max(20, len(values) / 4), len(values) - 1):
                self._leave_out(name, "identifier")
            else:  # a few sensors or batches, in no meaningful order
                self._use(columns.learn_category(self.frame[name], self.missing.words))
        elif screening.counts_rows(values):
            self.notes.append(
                f"{name} counts the rows, and was kept. "
                f"If it is an identifier, add data.drop={handle(self.frame, name)}."
            )

    def _screen_giveaways(self, targets: tuple[Target, ...], answers: Floats) -> None:
        doubts = {}
        for name in self._unasked():
            found = (
                screening.gives_away(self.columns[name], self.values[name], target, answer)
                for target, answer in zip(targets, answers.T, strict=True)
            )
            if doubt := max(filter(None, found), key=lambda doubt: doubt.certain, default=None):
                doubts[name] = doubt
        others_remain = sum(doubt.certain for doubt in doubts.values()) < len(self.columns)
        for name, doubt in doubts.items():
            if doubt.certain and others_remain:
                self._leave_out(name, f"it {doubt.reason}")
                self.notes.append(f"{name} was {self.left_out[name]}.")
            else:
                self.notes.append(
                    f"{name} {doubt.reason}, and was kept. If it will not be known when "
                    f"predicting, add data.drop={handle(self.frame, name)}."
                )

    def _use(self, column: Column) -> None:
        self.columns[column.name] = column
        self.values[column.name] = column.read(self.frame[column.name])

    def _use_number(self, cells: Series, values: Floats) -> None:
        column = columns.learn_number(cells, self.thousands, self.missing.words)
        settled = bool(column.thousands) and numeric.is_at_odds(column.thousands, self._marks)
        if self.options.decimal:
            settled |= bool(numeric.doubtful_decimals(cells, values).any())
        else:
            numeric.refuse_doubtful(cells, values, settable=True)
        self.columns[column.name] = replace(column, settled=settled)
        self.values[column.name] = values

    @cached_property
    def _marks(self) -> list[str]:
        return numeric.marks_shown(self.frame)

    def _leave_out(self, name: str, reason: str) -> None:
        column = self.columns.pop(name, None)
        self.values.pop(name, None)
        kind = column.kind if column else "category"
        keep = f"+data.types.{handle(self.frame, name)}={'date' if kind == 'time' else kind}"
        self.left_out[name] = f"left out: {reason}; {keep} keeps it"

    def _unasked(self) -> list[str]:
        return [name for name in self.columns if name not in self.wanted]

    def _named(self, key: str) -> set[str]:
        wanted = several(getattr(self.options, key))
        return {find_column(self.frame, name, f"data.{key}") for name in wanted}
