"""A threshold that is chosen on held-out rows keeps its promise on new ones."""

import pytest
import torch

from nnfit import config
from nnfit.evaluation.crossfit import Parts
from nnfit.evaluation.decisions import Threshold, choose, fit_threshold, sought
from nnfit.spec import Target

FAULT = Target("state", ("fault", "sound"))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def draw(count, bend=0.0):
    """Probabilities, which are honest unless they are bent, and labels. A tenth are faults."""
    logits = 2 * torch.randn(count).double() - 3.5
    fault = (logits + bend).sigmoid()
    return torch.stack([fault, 1 - fault], dim=1), (torch.rand(count) > logits.sigmoid()).double()


def fitted(probabilities, labels, **goal):
    parts = Parts.of(torch.arange(len(labels)))
    return fit_threshold(probabilities, labels, FAULT, 0, config.ThresholdConfig(**goal), parts)[0]


@pytest.mark.parametrize("goal", ["recall", "precision"])
def test_a_stated_share_is_met_on_average(goal):
    shares, (probabilities, labels) = [], draw(20_000)
    for _ in range(40):
        said = choose(probabilities, fitted(*draw(600), **{goal: 0.7})) == 0
        shares.append(
            (said & (labels == 0)).sum() / (labels == 0 if goal == "recall" else said).sum()
        )
    assert 0.69 < torch.stack(shares).mean() < 0.76


def test_a_cost_trusts_honest_probabilities_and_corrects_bent_ones():
    assert fitted(*draw(3000), cost=9).probability == pytest.approx(0.1)
    assert fitted(*draw(3000, bend=2.2), cost=9).probability == pytest.approx(0.5, abs=0.15)


def test_a_precision_out_of_reach_is_owned_up_to():
    probabilities, labels = draw(300)
    assert "no threshold reached" in fitted(probabilities, labels.flip(0), precision=0.95).note


def test_below_its_threshold_a_class_gives_way_to_the_likeliest_other():
    probabilities = torch.tensor([[0.2, 0.7, 0.1], [0.05, 0.9, 0.05], [0.3, 0.6, 0.1]]).double()
    assert choose(probabilities, Threshold(1, 0.8)).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("target", "labels", "goal", "expected"),
    [
        (FAULT, [0, 1, 1, 1], {}, 0),
        (FAULT, [0, 0, 1, 1, 1], {}, 1),
        (FAULT, [0, 1, 1, 1], {"label": "sound"}, 1),
        (Target("y", ("False", "True")), [0, 1, 1, 1], {"label": True}, 1),
        (Target("y", ("1", "2", "3"), "int"), [0, 1, 2], {"label": 2}, 1),
        (Target("y", ("a", "b", "c")), [0, 0, 1, 2, 2], {}, None),
        (Target("y", ("a", "b", "c")), [0, 0, 1, 2, 2], {"recall": 0.9}, 1),
    ],
)
def test_the_class_that_is_looked_for(target, labels, goal, expected):
    assert sought(config.ThresholdConfig(**goal), target, torch.tensor(labels).double()) == expected
