"""What one neuron computes, and what several can."""

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor, nn

from nnfit.diagnostics.activations import responsive
from nnfit.lessons.specimens import dense, linear, slope, span, tanh_neuron
from nnfit.networks.layers import ACTIVATIONS
from nnfit.networks.summary import count
from nnfit.reports.palette import BLUE, GREY, INK, ORANGE
from nnfit.reports.text import paragraph, table


def neuron(figure: Figure) -> list[str]:
    affine, tanh = tanh_neuron(2.0, 6.0)
    x = torch.tensor([[-10.0], [-2.79], [18.0]])
    z = affine(x)

    near, far = figure.subplots(1, 2, sharey=True)
    _draw_activation(near, tanh, reach=5)
    near.set(title="tanh and its slope", xlabel="z")
    near.legend(loc="lower right")
    for place, regime in ((-3.5, "saturated"), (0, "sensitive"), (3.5, "saturated")):
        near.text(place, 1.12, regime, ha="center")
    grid = span(-12, 20)
    far.plot(grid, tanh(affine(grid)))
    far.plot(x, tanh(z), "o", color=INK)
    for at, output in torch.cat([x, tanh(z)], dim=1).tolist():
        far.text(at + (0 if abs(at) > 5 else 4), output + 0.08, f"x = {at:g}", ha="center")
    far.set(title="The neuron tanh(2x + 6)", xlabel="x", ylim=(-1.15, 1.3))

    values = torch.cat([x, z, tanh(z), slope(tanh, z)], dim=1).tolist()
    rows = [[f"{x:.2f}", f"{z:.2f}", f"{y:.4f}", f"{dy:.4f}"] for x, z, y, dy in values]
    return [
        paragraph("A neuron multiplies its input by a weight, adds a bias, and bends the result."),
        table([["x", "z = 2x + 6", "tanh(z)", "slope"], *rows], ">>>>"),
        paragraph(
            "Near z = 0 the output follows the input. Far to either side it is pinned at -1 or 1, "
            "the slope is gone, and no gradient reaches the weight. Large inputs put a neuron "
            "there from the first step, which is why inputs are scaled."
        ),
    ]


def activations(figure: Figure) -> list[str]:
    rows = [["activation", "f(-3)", "f(0)", "f(3)", "steepest slope"]]
    grid = figure.subplots(3, 3, sharex=True, sharey=True)
    for axes, (name, make) in zip(grid.flat, ACTIVATIONS.items(), strict=True):
        layer = make()
        _draw_activation(axes, layer, reach=5)
        axes.set(title=name, ylim=(-1.6, 2.6))
        values = [*layer(torch.tensor([-3.0, 0.0, 3.0])), slope(layer, span(-5, 5)).max()]
        rows.append([name, *(f"{value:.3f}" for value in values)])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return [
        table(rows, "<>>>>"),
        paragraph(
            "On its way back through a layer, a gradient is multiplied by the slope. A sigmoid "
            "passes a quarter at best, so gradients fade in a deep stack of them. In the shaded "
            "parts next to nothing passes, and a unit that stays there for every row is dead."
        ),
    ]


@torch.no_grad()
def collapse(figure: Figure) -> list[str]:
    sizes = 1, 16, 16, 1
    straight, bent = dense(*sizes, activation="identity"), dense(*sizes, activation="tanh")
    bent.load_state_dict(straight.state_dict())
    weight, bias = merge(straight)
    single, x = linear(weight, bias), span(-8, 8)

    left, right = figure.subplots(1, 2)
    left.plot(x, straight(x), linewidth=5, alpha=0.45, label="three linear layers")
    left.plot(x, single(x), "--", color=ORANGE, label="one linear layer")
    left.set(title="With no activation", xlabel="x")
    left.legend()
    right.plot(x, bent(x))
    right.set(title="The same weights, with tanh between the layers", xlabel="x")
    return [
        paragraph(
            "W2 (W1 x + b1) + b2 is (W2 W1) x + (W2 b1 + b2): two linear layers are one. Merged "
            f"this way, a 1-16-16-1 network of {count(straight.parameters())} parameters is the "
            f"line with slope {weight.item():.4f} and intercept {bias.item():.4f}."
        ),
        paragraph(
            f"The two differ by at most {(straight(x) - single(x)).abs().max():.0e}, which is "
            "rounding. Depth adds nothing until an activation stands between the layers."
        ),
    ]


def merge(network: nn.Module) -> tuple[Tensor, Tensor]:
    """The weight and bias of one layer that does the work of all the linear ones."""
    first, *rest = (layer for layer in network.modules() if isinstance(layer, nn.Linear))
    weight: Tensor = first.weight
    bias: Tensor = first.bias
    for layer in rest:
        weight, bias = layer.weight @ weight, layer(bias)
    return weight, bias


def sculpting(figure: Figure) -> list[str]:
    settings = {"A": (-2.0, -1.25), "B": (1.0, 0.75), "C": (4.0, 1.0), "D": (-3.0, 1.5)}
    a, b, c, d = (tanh_neuron(*setting) for setting in settings.values())
    x = span(-3, 3)
    hidden = a(x) + b(x)
    pairs = {
        ("A", "B"): (a(x), b(x)),
        ("C", "D"): (c(x), d(x)),
        ("C(A + B)", "D(A + B)"): (c(hidden), d(hidden)),
    }
    grid = figure.subplots(3, 3, sharex=True, sharey="row")
    for row, (names, curves) in zip(grid, pairs.items(), strict=True):
        for axes, name, curve in zip(row, names, curves, strict=False):
            axes.plot(x, curve, color=BLUE)
            axes.set_title(name)
        row[-1].plot(x, curves[0] + curves[1], color=ORANGE)
        row[-1].set_title(" + ".join(names))

    peak, at = (c(x) + d(x)).flatten().max(dim=0)
    rows = [[name, f"{weight:g}", f"{bias:g}"] for name, (weight, bias) in settings.items()]
    return [
        table([["neuron", "weight", "bias"], *rows], "<>>"),
        paragraph(
            "Each tanh neuron is a step: the weight sets its direction and steepness, and the bias "
            f"slides it along. A step up and a step down make a bump: C + D peaks at {peak:.2f}, "
            f"at x = {x[at].item():.2f}. Enough bumps can trace any continuous curve."
        ),
        paragraph(
            "Feeding A + B into C and D makes a second layer, and the same four neurons then "
            "draw a curve with several turns."
        ),
    ]


def _draw_activation(axes: Axes, layer: nn.Module, reach: float) -> None:
    """The function and its slope, shaded where nnfit's diagnosis counts it as flat."""
    z = span(-reach, reach)
    axes.plot(z, layer(z), color=BLUE, label="output")
    axes.plot(z, slope(layer, z), "--", color=ORANGE, linewidth=1.5, label="slope")
    steep = responsive(layer)
    assert steep is not None
    for start, stop in ((-reach, steep.low), (steep.high, reach)):
        if start < stop:
            axes.axvspan(start, stop, color=GREY, alpha=0.12, linewidth=0)
    axes.set_xlim(-reach, reach)
