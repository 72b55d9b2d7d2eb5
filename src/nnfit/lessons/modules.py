"""What `nn.Module` does for a network: hooks, shapes and registered parameters."""

import numpy as np
import torch
from matplotlib.figure import Figure

from nnfit.data.thermometer import READINGS
from nnfit.diagnostics.activations import Seen, statistics, watching
from nnfit.lessons.specimens import dense, linear
from nnfit.networks.summary import count, summarize
from nnfit.reports.text import paragraph, table

SIZES = (2, 3), (4, 2), (1, 13, 1), (4, 8, 3), (10, 20, 2)


@torch.no_grad()
def hooks(figure: Figure) -> list[str]:
    model, readings = dense(1, 13, 1), torch.tensor(READINGS)[:, None]
    rows = [["call", "hook on the model", "hook on its tanh"]]
    for name, call in (("model(x)", model), ("model.forward(x)", model.forward)):
        outputs: list[object] = []
        hook = model.register_forward_hook(lambda _, __, output, kept=outputs: kept.append(output))
        with hook, watching(model) as seen:
            call(readings)
        rows.append([name, *("ran" if evidence else "skipped" for evidence in (outputs, seen))])

    shares = []
    for axes, scale in zip(figure.subplots(1, 2, sharey=True), (1, 0.1), strict=True):
        with watching(model) as seen:
            model(scale * readings)
        [layer] = seen.values()
        alone = Seen(*(values[None] for values in layer))  # a stack of one network
        shares.append(statistics(alone, squashing=True)["saturated"].item())
        axes.hist(layer.outputs.flatten(), bins=20, range=(-1, 1), rwidth=0.9)
        axes.set_title(f"Readings times {scale}: {shares[-1]:.0%} saturated")
        axes.set(xlabel="tanh outputs, as the hook saw them")
    return [
        paragraph("A forward hook is a function that PyTorch calls with a module's output."),
        table(rows, "<<<"),
        paragraph(
            "model(x) runs the hooks around forward. model.forward(x) gives the same numbers and "
            "silently skips the model's own hooks; those of its layers still run, because forward "
            "calls each one as layer(x)."
        ),
        paragraph(
            "nnfit watches activations this way. In an untrained network the hook finds "
            f"{shares[0]:.0%} of outputs saturated on the thermometer's raw readings, and "
            f"{shares[1]:.0%} once they are scaled by 0.1."
        ),
    ]


def shapes(figure: Figure) -> list[str]:
    classifier = linear(torch.tensor([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]), torch.zeros(3))
    x = torch.tensor([[2.0, 3.0], [1.0, -1.0]])
    logits = classifier(x)
    probabilities = logits.softmax(dim=1)

    left, right = figure.subplots(1, 2)
    classes = np.arange(3)
    for axes, title, values in ((left, "Logits", logits), (right, "Softmax", probabilities)):
        for shift, inputs, row in zip((-0.2, 0.2), x.tolist(), values.tolist(), strict=True):
            bars = axes.bar(classes + shift, row, width=0.38, label=f"x = {inputs}")
            axes.bar_label(bars, fmt="%.2g", padding=2)
        axes.set_xticks(classes, [f"class {index}" for index in classes])
        axes.set(title=title, ymargin=0.12)
        axes.grid(False, axis="x")
    left.legend()

    network, batch = dense(4, 8, 3, activation="relu"), torch.zeros(5, 4)
    flow = [(layer.name, str((len(batch), *layer.shape))) for layer in summarize(network, batch)]
    return [
        paragraph(
            f"A linear layer maps a batch of shape {tuple(x.shape)} to {tuple(logits.shape)}: "
            "a row per example, and a raw score, or logit, per class. Softmax turns each row into "
            "probabilities. The cross-entropy loss wants the logits."
        ),
        table(
            [
                ("x", str(x.tolist())),
                ("logits", str(logits.tolist())),
                ("softmax", str(probabilities.double().round(decimals=3).tolist())),
                ("argmax", str(logits.argmax(dim=1).tolist())),
            ],
            "<<",
        ),
        paragraph("Layers change the last axis and leave the batch axis alone:"),
        table([("input", str(tuple(batch.shape))), *flow], "<<"),
        paragraph(
            "A layer that is an attribute of a module registers a weight of shape (out, in) and a "
            "bias of shape (out,), whatever the batch size. Layers kept in a plain list do not."
        ),
        table([("network", "parameters", "shapes"), *map(_parameters, SIZES)], "<><"),
    ]


def _parameters(sizes: tuple[int, ...]) -> tuple[str, str, str]:
    parameters = list(dense(*sizes).parameters())
    listed = " ".join(str(tuple(parameter.shape)) for parameter in parameters)
    return "-".join(map(str, sizes)), str(count(parameters)), listed
