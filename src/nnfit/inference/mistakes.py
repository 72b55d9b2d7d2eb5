"""The rows that a model got most wrong, for a report to show."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from nnfit.data.dataset import Rows
from nnfit.inference.model import Model
from nnfit.objectives.scores import Answers
from nnfit.record import Mistake

MOST_MISTAKES = 12  # of a target
MOST_CHARACTERS = 400  # of a text
MOST_TARGETS = 3


def mistakes(
    model: Model, answers: Answers, rows: Rows, picked: Tensor, name: Callable[[int], str]
) -> list[Mistake]:
    """`answers` are for the `picked` ones of `rows`, and `name` says where the user finds a row."""
    found = []
    for index, target in enumerate(model.spec.targets[:MOST_TARGETS]):
        for place, predicted, chance in _worst(model, answers, rows.targets[picked], index):
            row, picture = int(picked[place]), None
            if rows.originals is None:
                text = model.encoder.in_words(rows.inputs[picked[place : place + 1]][0])
            else:
                text, picture = rows.originals[row], model.encoder.picture(rows.originals[row])
            if picture is None and len(text) > MOST_CHARACTERS:
                text = f"{text[:MOST_CHARACTERS]}…"
            # A file's name need not be valid Unicode, and a record's text must.
            text, place_name = (t.encode(errors="replace").decode() for t in (text, name(row)))
            actual = float(rows.targets[row, index])
            found.append(Mistake(target.name, place_name, text, picture, actual, predicted, chance))
    return found


def _worst(
    model: Model, answers: Answers, targets: Tensor, index: int
) -> Iterator[tuple[int, float, float | None]]:
    """Each row's place, prediction and its probability: the surest wrong classes, or else the
    largest errors."""
    values, actual = answers.prediction[:, model.spec.slices[index]], targets[:, index]
    if has_classes := bool(model.spec.targets[index].classes):
        predicted = answers.choice[:, index]
        sizes = values.gather(1, predicted[:, None])[:, 0].where(predicted != actual, 0)
    else:
        predicted = values[:, 0]
        sizes = (predicted - actual).abs().nan_to_num(torch.inf)
    for place in sizes.topk(min(MOST_MISTAKES, int(sizes.count_nonzero()))).indices.tolist():
        yield place, float(predicted[place]), float(sizes[place]) if has_classes else None
