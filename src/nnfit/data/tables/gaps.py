"""Which suspects in a training table are proved to stand for a gap."""

import numpy as np
from msgspec.structs import replace

from nnfit.data.tables import codes
from nnfit.data.tables.cells import Floats, Mask, refuse
from nnfit.data.tables.codes import holding, is_filler, lies_apart, spell
from nnfit.data.tables.layout import listing
from nnfit.data.tables.survey import Survey


class Gaps:
    """Turns codes into NaN: those that the user names or, if there are none, those proved."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.stated = survey, codes.stated_codes(survey.missing)
        self.values = {n: survey.values[n] for n, c in survey.columns.items() if c.kind == "number"}
        self.found: dict[float, dict[str, int]] = {}  # the cells of each code, by column
        detect = survey.options.missing is None
        self.suspects, self.shared = codes.find_suspects(self.values if detect else {})
        for name, values in self.values.items():
            values[holding(values, self.stated)] = np.nan
            for code in (code for code in self.shared if lies_apart(code, values)):
                self._take(name, code, holding(values, [code]))

    def settle_target(self, name: str, is_quantity: bool) -> None:
        """A target's code costs its rows, so a doubt stops the run."""
        for value in set(self.suspects.pop(name, [])) - self.shared:
            rows = holding(self.values[name], [value])
            rest = np.unique(self.values[name][~rows])
            classes = not is_quantity and len(rest) <= 30 and not np.nansum(rest % 1)
            if is_filler(value) and not (0 < value < 1000 and (classes or rows.sum() == 1)):
                self._take(name, value, rows)
            elif is_filler(value) or rows.sum() > 2:
                fix = f"data.missing=[{spell(value)}] drops those rows; data.missing=[] keeps them."
                problem = f"lies far from the target's other values, and may mean missing. {fix}"
                refuse(self.survey.frame[name], rows, problem)

    def settle_inputs(self, answers: list[Floats]) -> None:
        """A value so far out would show in the `answers`. One that does not is a code."""
        notes, columns = self.survey.notes, self.survey.columns
        for name, value in ((name, v) for name, some in self.suspects.items() for v in some):
            rows = holding(self.values[name], [value])
            if rows.sum() < 2 and not (is_filler(value) and not 0 < value < 1000):
                continue  # one 99 may be a price
            if is_filler(value) or not any(codes.stands_out(rows, answer) for answer in answers):
                self._take(name, value, rows)
            else:
                notes.append(
                    f"{name} holds {spell(value)}, far from its other values. It was kept, as the "
                    f"target differs in those rows. data.missing=[{spell(value)}] makes it a gap."
                )
        for code, counts in self.found.items():
            where = listing([f"{name} ({count:,})" for name, count in counts.items()])
            note = f"Took {spell(code)} to mean missing in {where}."
            notes.append(f"{note} data.missing=[] keeps it.")
        for name in self.values.keys() & columns.keys():
            # A table tends to use one code for all, so it holds for later rows of other columns.
            values, own = self.values[name], [c for c, met in self.found.items() if name in met]
            held = {*own, *(c for c in self.found if c not in values and lies_apart(c, values))}
            columns[name] = replace(columns[name], codes=self.stated or tuple(sorted(held)))

    def _take(self, name: str, code: float, rows: Mask) -> None:
        if rows.any():
            self.values[name][rows] = np.nan
            self.found.setdefault(code, {})[name] = int(rows.sum())
