"""What a network is made of, as text: for `nnfit inspect`, and a linear model's coefficients."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nnfit.inference.model import Model
from nnfit.networks.summary import count, example, summarize
from nnfit.recipe import Architecture
from nnfit.reports.text import clipped, number, table
from nnfit.spec import Spec


def of_config(overrides: Sequence[str]) -> str:
    """The networks that these overrides would train."""
    from nnfit.config.composing import compose
    from nnfit.pipeline.plan import Planner

    ensembles = Planner().plan(compose(overrides)[0].config).ensembles
    return "\n\n".join(
        _describe(ensemble.network(ensemble.seed), ensemble.recipe.architecture, ensemble.spec, "")
        for ensemble in ensembles
    )


def of_run(run: Path, source: str | None) -> str:
    """The networks of a saved model, one of each kind."""
    model, descriptions = Model.load(run, source), {}
    for network, part in zip(model.networks, model.parts, strict=True):
        alike = [each for each in model.parts if each.architecture == part.architecture]
        weight = (
            f": {len(alike)} of these give {sum(each.share for each in alike):.0%} of the model"
        )
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(name not in model.frozen)
        descriptions[part.architecture] = _describe(
            network, part.architecture, model.spec, weight if len(model.parts) > 1 else ""
        )
    return "\n\n".join(filter(None, [*descriptions.values(), coefficients(model, None)]))


def coefficients(model: Model, most: int | None = 12) -> str:
    """A linear model's bias and its `most` first weights, in the user's units. For a class they are
    log odds against the first class. The text is empty for a model that has no such form."""
    blends_classes = len(model.parts) > 1 and any(target.classes for target in model.spec.targets)
    if blends_classes or any(part.architecture.name != "linear" for part in model.parts):
        return ""
    if lone := model.encoder.lone_input:  # which needs no pandas, as `columns` may
        inputs = [(lone, ())]
    elif (columns := getattr(model.encoder, "columns", ())) and not any(c.periods for c in columns):
        inputs = [(column.name, column.levels) for column in columns]
    else:
        return ""
    # One row at the origin, with each category at its first level, and one step from it per term.
    terms = [
        (f"{name}={level}" if levels else name, place, step)
        for place, (name, levels) in enumerate(inputs)
        for step, level in enumerate(levels[1:] if levels else [""], start=1)
    ]
    shown = terms[:most]
    rows = torch.tensor([bool(levels) for _, levels in inputs]).double().repeat(1 + len(shown), 1)
    for row, (_, place, step) in zip(rows[1:], shown, strict=True):
        row[place] += step
    values = _linear_outputs(model, rows)
    bias, *moved = torch.stack(list(values.values()), dim=1)
    lines = [["", *values], ["bias", *_numbers(bias)]]
    for (name, *_), row in zip(shown, moved, strict=True):
        lines.append([f"weight of {clipped(name, 40)}", *_numbers(row - bias)])
    rest = f"\nnnfit inspect lists {len(terms) - len(shown):,} more." if shown != terms else ""
    listed = table(lines, "<" + ">" * len(values))
    return f"The model is linear. In the data's own units:\n{listed}{rest}"


def _linear_outputs(model: Model, rows: Tensor) -> dict[str, Tensor]:
    """Each quantity and each log odds for encoded rows, in float64 and before any bound."""
    values: dict[str, Any] = defaultdict(float)
    for part, network in zip(model.parts, deepcopy(model.networks).double(), strict=True):
        scaling: Any = [model, *model.fold_scalings][part.scaling]
        outputs = network(scaling.scaler(rows))
        for n, (target, at) in enumerate(zip(model.spec.targets, model.spec.slices, strict=True)):
            first, *others = outputs[:, at].T
            if not target.classes:
                values[target.name] += part.share * (first * scaling.scale[n] + scaling.center[n])
            for label, logit in zip(target.classes[1:], others, strict=True):
                values[f"log odds of {label} against {target.classes[0]}"] = logit - first
    return values


def _describe(network: nn.Module, design: Architecture, spec: Spec, remark: str) -> str:
    x = example(spec.inputs)
    x = x.to(next(network.parameters()).dtype) if x.is_floating_point() else x
    rows = [
        ["layer", "type", "output", "parameters", "trainable"],
        ["input", "", _shape(x.shape[1:]), "", ""],
    ]
    rows += [
        [name or "(own)", kind, _shape(shape) if shape else "", f"{total:,}", f"{trainable:,}"]
        for name, kind, shape, total, trainable in summarize(network, x)
    ]
    trainable = count(parameter for parameter in network.parameters() if parameter.requires_grad)
    totals = f"{count(network.parameters()):,} parameters, {trainable:,} trainable"
    return f"{design.name}{remark}\n{table(rows, '<<<>>')}\n{totals}"


def _shape(sizes: Sequence[int]) -> str:
    return f"(B, {', '.join(map(str, sizes))})"


def _numbers(values: Tensor) -> list[str]:
    """Eight digits, because a weight and the bias nearly cancel where an input is far from 0."""
    return [number(value, 8) for value in values.tolist()]
