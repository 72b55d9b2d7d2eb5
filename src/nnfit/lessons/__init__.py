"""Short lessons, computed and drawn with the parts that nnfit trains with."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure

from nnfit.errors import UserError
from nnfit.lessons import capacity, modules, neurons
from nnfit.reports.figures import png, styled_figure
from nnfit.reports.text import printable
from nnfit.runs.files import write


class Lesson(NamedTuple):
    title: str
    draw: Callable[[Figure], list[str]]  # returns the paragraphs and tables that go with it
    height: float = 3.6  # inches


LESSONS = {
    "neuron": Lesson("One neuron, and the three regimes of tanh", neurons.neuron),
    "activations": Lesson("Every activation and its slope", neurons.activations, 6.4),
    "collapse": Lesson("Linear layers collapse into one", neurons.collapse),
    "sculpting": Lesson("Four neurons sculpt a function", neurons.sculpting, 6.4),
    "hooks": Lesson("model(x) runs hooks, and model.forward(x) skips them", modules.hooks),
    "shapes": Lesson("Shapes, logits, softmax and registered parameters", modules.shapes),
    "overfitting": Lesson("Fitting and overfitting as width grows", capacity.overfitting, 6.4),
}


def teach(name: str, folder: Path) -> str:
    """Draw folder/NAME.png, and return the lesson's text."""
    if name not in LESSONS:
        raise UserError(f"There is no lesson {name!r}. Choose from: {', '.join(LESSONS)}.")
    lesson, path = LESSONS[name], folder / f"{name}.png"
    folder.mkdir(parents=True, exist_ok=True)
    with styled_figure(9, lesson.height) as figure, torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        figure.set_layout_engine("constrained")
        blocks = lesson.draw(figure)
        write(path, png(figure, small=True))
    return "\n\n".join([lesson.title, *blocks, f"Picture: {printable(str(path))}"])
