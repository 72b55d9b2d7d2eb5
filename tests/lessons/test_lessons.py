import re
from functools import cache
from pathlib import Path

import pytest
import torch
from PIL import Image

from nnfit.errors import UserError
from nnfit.lessons import LESSONS, teach
from nnfit.lessons.neurons import merge
from nnfit.lessons.specimens import dense, linear
from nnfit.networks.layers import ACTIVATIONS

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lessons") / "new"


@pytest.fixture(scope="module")
def text(folder):
    return cache(lambda name: teach(name, folder))


def rows(text):
    """Each line of a table, by its first cell."""
    cells = (re.split(r"\s{2,}", line.strip()) for line in text.splitlines())
    return {first: rest for first, *rest in cells if rest}


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_draws_a_picture_and_is_in_the_manual(name, text, folder):
    assert str(folder / f"{name}.png") in text(name)
    with Image.open(folder / f"{name}.png") as picture:
        assert len(picture.getcolors()) > 20
    page = (DOCS / "lessons.md").read_text()
    assert f"nnfit lesson {name}" in page
    assert f"(images/{name}.png)" in page
    assert (DOCS / "images" / f"{name}.png").stat().st_size < 60_000


def test_an_unknown_lesson_lists_the_known_ones(tmp_path):
    with pytest.raises(UserError, match=r"neuron, activations, .*, overfitting"):
        teach("../neuron", tmp_path)


def test_a_lesson_neither_reads_nor_moves_the_global_generator(text, folder):
    first = text("collapse")
    state = torch.manual_seed(123).get_state()
    assert teach("collapse", folder) == first
    assert torch.equal(torch.get_rng_state(), state)


def test_the_neuron_has_three_regimes(text):
    table = rows(text("neuron"))
    assert table["-10.00"] == ["-14.00", "-1.0000", "0.0000"]
    assert table["-2.79"] == ["0.42", "0.3969", "0.8424"]
    assert table["18.00"] == ["42.00", "1.0000", "0.0000"]


def test_the_gallery_has_every_activation(text):
    table = rows(text("activations"))
    assert set(ACTIVATIONS) < set(table)
    assert (table["sigmoid"][-1], table["tanh"][-1]) == ("0.250", "1.000")


@pytest.mark.parametrize(("activation", "collapses"), [("identity", True), ("tanh", False)])
@torch.no_grad()
def test_only_a_network_without_activations_collapses(activation, collapses):
    torch.manual_seed(0)
    network, x = dense(3, 8, 5, 2, activation=activation), torch.randn(16, 3)
    assert torch.allclose(linear(*merge(network))(x), network(x), atol=1e-5) == collapses


def test_two_steps_make_a_bump(text):
    assert "C + D peaks at 1.72," in " ".join(text("sculpting").split())


def test_forward_skips_the_models_hooks_but_not_its_layers(text):
    table = rows(text("hooks"))
    assert table["model(x)"] == ["ran", "ran"]
    assert table["model.forward(x)"] == ["skipped", "ran"]


def test_logits_and_parameter_counts(text):
    table = rows(text("shapes"))
    assert table["logits"] == ["[[2.0, 3.0, 5.0], [1.0, -1.0, 0.0]]"]
    assert table["argmax"] == ["[2, 0]"]
    assert table["output_linear"] == ["(5, 3)"]
    counts = [table[sizes][0] for sizes in ("2-3", "4-2", "1-13-1", "4-8-3", "10-20-2")]
    assert counts == ["9", "10", "40", "67", "262"]


def test_width_lowers_training_error_and_raises_held_out_error(text):
    table = rows(text("overfitting"))
    assert table["straight line"] == ["2", "2.9276", "4.5191"]
    models = ("straight line", "width 1", "width 64")
    _, train, held_out = zip(*(map(float, table[model]) for model in models), strict=True)
    assert train[0] > train[1] > train[2]
    assert held_out[0] < held_out[1] < held_out[2]
