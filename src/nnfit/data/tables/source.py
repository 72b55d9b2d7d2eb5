"""A table as a data source: its default recipes, and its columns in an earlier run's terms."""

from itertools import accumulate

import pandas as pd
import torch
from msgspec.structs import replace
from torch import Tensor

from nnfit import config
from nnfit.data.codes import occurrences
from nnfit.data.dataset import Dataset
from nnfit.data.sources import Features, Source, Translation, Wishes
from nnfit.data.tables import Column, TableEncoder, TableScaler, load
from nnfit.data.tables.labels import read_labels
from nnfit.data.tables.layout import listing, match_name
from nnfit.data.tables.recipes import candidates, preset
from nnfit.errors import UserError
from nnfit.recipe import Recipe
from nnfit.spec import Tabular

MOST_DENSE_LEVELS = 1_000


class TableSource(Source):
    encoder = TableEncoder
    offers_line = True

    def load(self, options: config.Data) -> Dataset:
        return load(options)

    def recipes(self, dataset: Dataset, wishes: Wishes) -> list[Recipe]:
        if wishes.may_choose:
            return candidates(dataset, wishes.second_order)
        return [preset(wishes.model, wishes.optimizer or "auto", dataset)]

    def features(self, inputs: Tabular) -> Features:
        """Sparse, if one-hot codes would be too many to hold in full."""
        if sum(inputs.categories) <= MOST_DENSE_LEVELS:
            return super().features(inputs)
        *starts, levels = accumulate(inputs.categories, initial=0)

        def features(x: Tensor) -> Tensor:
            numbers, codes = x[:, : inputs.numbers], x[:, inputs.numbers :].long()
            lit = occurrences((codes + torch.tensor(starts)) * (codes > 0), levels)
            return torch.cat([numbers.to_sparse(), lit], dim=1)

        return features, inputs.numbers + levels

    def translation(self, dataset: Dataset, new: TableEncoder, old: TableEncoder) -> Translation:
        """Columns and levels are matched by name."""
        if new.standardize != old.standardize:
            raise UserError(
                f"model.start_from needs data.standardize={str(old.standardize).lower()}."
            )
        twins = [_twin(column, new, dict(dataset.columns)) for column in old.columns]
        columns, codes, notes = [], {}, []
        for place, (was, now) in enumerate(zip(old.columns, twins, strict=True)):
            # This table decides how cells are spelled, and the earlier one what is fed.
            fed = {name: getattr(was, name) for name in ("levels", "gaps", "periods", "trend")}
            columns.append(replace(now, **fed))
            if now.kind == "category":
                found = read_labels(pd.Series(now.levels), was.levels) + 1
                codes[place] = torch.tensor([0.0, *found], dtype=torch.float64)
                if unseen := [
                    level for level, code in zip(now.levels, found, strict=True) if not code
                ]:
                    notes.append(
                        f"The earlier run has no weights for these levels of {now.name}, so they "
                        f"count as unseen: {listing(unseen)}."
                    )
        used = {twin.name for twin in twins}
        unused = list(dict.fromkeys(each.name for each in new.columns if each.name not in used))
        if unused:
            notes.append(
                f"The earlier run lacks these columns, so they are left out: {listing(unused)}."
            )

        def recode(values: Tensor) -> Tensor:
            places = [new.columns.index(twin) if twin in new.columns else -1 for twin in twins]
            values = torch.nn.functional.pad(values, (0, 1))[:, places]
            for place, table in codes.items():
                cells = values[:, place]
                values[:, place] = cells.where(cells.isnan(), table[cells.nan_to_num().long()])
            return values

        return Translation(replace(new, columns=tuple(columns)), recode, notes, tuple(unused))

    def inherit_(self, earlier: TableScaler, scaler: TableScaler) -> None:
        scaler.fill, scaler.centre, scaler.scale = earlier.fill, earlier.centre, earlier.scale
        scaler.had_gaps = scaler.had_gaps | earlier.had_gaps
        scaler.codes = scaler.codes.maximum(earlier.codes)
        scaler.low, scaler.high = scaler.low.minimum(earlier.low), scaler.high.maximum(earlier.high)


def _twin(column: Column, new: TableEncoder, taken: dict[str, str]) -> Column:
    name = match_name(column.name, list(new.header))
    if name is None:
        raise UserError(f"model.start_from needs the column {column.name}, which the table lacks.")
    if column.levels and column.kind != "category":  # a word of a text: 0 where it is too rare
        word = replace(column, name=name)
        return next((c for c in new.columns if (c.name, c.levels) == (name, word.levels)), word)
    twin = next((each for each in new.columns if each.name == name), None)
    if twin is None or twin.kind != column.kind:
        raise UserError(
            f"model.start_from reads {name} as a {column.kind}, but here it was taken as: "
            f"{taken[name]}." + (" Set its kind with data.types." if twin else "")
        )
    return twin
