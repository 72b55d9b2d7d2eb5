"""The text of `nnfit inspect`."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from nnfit.inference.model import Model
from nnfit.networks.summary import count, example, summarize
from nnfit.recipe import Architecture
from nnfit.reports.text import table
from nnfit.spec import Spec


def of_config(overrides: Sequence[str]) -> str:
    """The networks that these overrides would train."""
    from nnfit.config.composing import compose
    from nnfit.pipeline.plan import Planner

    jobs = Planner().plan(compose(overrides)[0].config).jobs
    return "\n\n".join(
        _describe(job.network(job.seed), job.recipe.architecture, job.spec, "") for job in jobs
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
    return "\n\n".join(descriptions.values())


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
