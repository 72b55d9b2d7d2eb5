"""Which columns of a training table become inputs, and as what."""

import re

import numpy as np
from msgspec.structs import replace
from pandas import DataFrame, Series
from pandas.api.types import is_list_like

from nnfit.data.tables import dates, labels, screening
from nnfit.data.tables.cells import Floats, sample, strings
from nnfit.data.tables.columns import Column
from nnfit.data.tables.encoder import TableEncoder
from nnfit.data.tables.layout import ENCODING, handle, headerless, listing
from nnfit.data.tables.survey import Survey
from nnfit.data.tables.targets import indicators, target_names
from nnfit.data.text import words
from nnfit.errors import UserError
from nnfit.spec import Target

SAMPLE = 20_000  # rows that a comparison with the target looks at


class Inputs:
    """A table's `Roles`: every column is an input, unless the user or its cells say otherwise."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.targets, chosen = survey, target_names(survey), survey.named("inputs")
        self.texts: list[str] = []
        self.wanted = {*chosen, *survey.types}  # never left out by a rule
        roles = {name: "groups the rows" for name in survey.named("group") if name not in chosen}
        roles |= dict.fromkeys(survey.named("weight"), "weighs the rows")
        roles |= dict.fromkeys(survey.named("drop"), "left out by data.drop")
        for name in (name for name in survey.frame if name not in self.targets):
            if name in roles or (chosen and name not in self.wanted):
                survey.taken[name] = roles.get(name, "left out: not in data.inputs")
            elif any(map(is_list_like, sample(survey.frame[name], 20))):
                survey.taken[name] = "left out: holds lists or records"
            elif not survey.read(name, survey.types.get(name)):
                self._read_labels(name, strings(survey.frame[name]))

    def encode(self, targets: tuple[Target, ...], answers: Floats) -> tuple[TableEncoder, Floats]:
        survey, columns, blocks = self.survey, [], []
        for name in [name for name in survey.columns if name not in self.wanted]:
            if reason := screening.constant(survey.values[name], survey.columns[name].kind):
                self._leave_out(name, reason)
        for name in [name for name in survey.columns if name not in self.wanted]:
            # The last input stays: a lone reading that tells the target is a calibration.
            if len(survey.columns) + len(self.texts) > 1:
                screens = (self._as_numbering, self._as_giveaway)
                if reason := next(filter(None, (s(name, targets, answers) for s in screens)), None):
                    self._leave_out(name, reason)
        for name in survey.frame:
            if column := survey.columns.get(name):
                blocks.append(values := survey.values[name])
                gaps, cycles = bool(np.isnan(values).any()), dates.periods(values, column.kind)
                columns.append(replace(column, gaps=gaps, periods=cycles))
                survey.taken[name] = columns[-1].describe(values)
            elif name in self.texts:
                known = words.common_words(survey.frame[name])
                columns += [Column(name, "word", (word,)) for word in known]
                blocks.append(words.read_words(survey.frame[name], known))
                survey.taken[name] = f"text, by its {len(known)} commonest words"
        if not columns:
            why = listing([f"{name} ({reason})" for name, reason in survey.taken.items()], 5)
            why = why or "If the file has several columns, set data.separator."
            raise UserError(f"No column is left to predict {listing(self.targets)} from. {why}")
        said, names = survey.options, (tuple(columns), tuple(survey.frame), tuple(self.targets))
        encoder = TableEncoder(*names, said.standardize, said.sheet, said.separator)
        encoder = replace(encoder, encoding=said.encoding or ENCODING, strict=True)
        return encoder, np.column_stack(blocks)

    def _read_labels(self, name: str, text: Series) -> None:
        survey, stated = self.survey, self.survey.types.get(name)
        distinct, filled = text.nunique(), text.count()
        unique = distinct > max(20, filled / 2) or distinct == filled >= 5
        if stated == "text" or (stated is None and words.is_prose(text, distinct)):
            self.texts.append(name)
        elif unique and name not in self.wanted:
            self._leave_out(name, f"differs in most rows, such as {text.dropna().iloc[0][:30]!r}")
        else:
            # As a gap NA has a code of its own too, so this matters little unless there are both.
            counts = labels.count_labels(text)
            coded = any(re.fullmatch("[A-Z]{2}", label) for label in counts.keys() - {"NA"})
            meant = survey.typed or survey.options.missing == () or coded or filled < len(text)
            kept = labels.doubtful_gaps(counts, survey.missing) if meant else []
            levels = survey.levels(name, counts, kept)
            survey.use(Column(name, "category", levels, missing=survey.missing))

    def _as_numbering(self, name: str, targets: tuple[Target, ...], answers: Floats) -> str | None:
        """Why the column is an identifier, if its values show that."""
        survey, x = self.survey, self.survey.values[name]
        numbers = [other for other, column in survey.columns.items() if column.kind == "number"]
        unnamed = name == "column_1" and not headerless(list(survey.frame))
        if name in numbers and unnamed and not (x % 1).any() and len(np.unique(x)) == len(x):
            return "an index, as pandas and R write one"
        if name not in numbers or not screening.is_numbering(x):
            return None
        pairs = zip(targets, answers.T, strict=True)
        if any(screening.is_sorted_by(x, y, len(target.classes)) for target, y in pairs):
            return "numbers the rows, which are sorted by the target"
        rows = np.argsort(x)[:: len(x) // SAMPLE + 1]
        ys = np.column_stack(indicators(targets, answers))
        others = {n: survey.values[n][rows] for n in numbers[: min(50, len(x) // 5)] if n != name}
        if not screening.is_followed(x[rows], ys[rows], DataFrame(others, rows)):
            return "numbers the rows, and the target does not follow it"
        if x[0] in (0, 1) and (np.diff(x) == 1).all():
            self._doubt(name, "counts the rows, but the target follows it")
        return None

    def _as_giveaway(self, name: str, targets: tuple[Target, ...], answers: Floats) -> str | None:
        """Why the column is a target again, if its values show that."""
        kind, step = self.survey.columns[name].kind, len(answers) // SAMPLE + 1
        x, option = self.survey.values[name][::step], handle(self.survey.frame, name)
        for target, y in zip(targets, answers[::step].T, strict=True):
            # A reading with more values than there are classes may well be what decides the class.
            relabels = len(np.unique(x)) == len(target.classes)
            if target.classes and (relabels or kind == "category") and screening.decides(x, y):
                if relabels:
                    raise UserError(
                        f"Each value of {name} has its own class of {target.name}. It may be the "
                        f"target under other labels. If so, add data.drop={option}. If it will be "
                        f"known when predicting, add +data.types.{option}={kind}."
                    )
                self._doubt(name, f"decides {target.name}")
            elif kind == "number" and not target.classes:
                if same := screening.is_conversion(x, y):
                    return f"it is {target.name} again, or in other units"
                if same is not None:
                    self._doubt(name, f"predicts {target.name} almost exactly")
        return None

    def _doubt(self, name: str, cause: str) -> None:
        fix = f"If it is unknown when predicting, add data.drop={handle(self.survey.frame, name)}."
        self.survey.notes.append(f"{name} {cause}, and was kept. {fix}")

    def _leave_out(self, name: str, reason: str) -> None:
        column = self.survey.columns.pop(name, None)
        kind = column.kind.replace("time", "date") if column else "category"
        keep = f"+data.types.{handle(self.survey.frame, name)}={kind}"
        self.survey.taken[name] = f"left out: {reason}; {keep} keeps it"
