"""Scores against their definitions. tests/sklearn compares them with scikit-learn's."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nnfit.objectives.scores import score
from nnfit.spec import Spec, Tabular, Target

VALUE, BINARY, THREE = Target("v"), Target("b", ("no", "yes")), Target("t", ("a", "b", "c"))


def flat(scores):
    return {
        (name, key): value
        for name, own in scores.items()
        for key, value in (own.items() if isinstance(own, dict) else [("", own)])
    }


@settings(max_examples=30)
@given(st.integers(0, 1000), st.integers(3, 30))
def test_whole_weights_equal_repeated_rows(seed, count):
    torch.manual_seed(seed)
    spec, weights = Spec(Tabular(1), (VALUE, BINARY, THREE)), torch.randint(4, (count,))
    weights[0] = 1
    logits = torch.randn(count, 6).double().round()  # with ties
    predictions = torch.cat([logits[:, :1], logits[:, 1:3].softmax(1), logits[:, 3:].softmax(1)], 1)
    targets = torch.stack([torch.randint(width, (count,)) for width in (9, 2, 3)], dim=1).double()
    repeated = (each.repeat_interleave(weights, dim=0) for each in (predictions, targets))
    expected = score(*repeated, spec, positives=(None, 1, None))
    weighted = score(predictions, targets, spec, weights.double(), positives=(None, 1, None))
    assert flat(weighted) == pytest.approx(flat(expected), abs=1e-12)


def test_the_auc_is_the_share_of_pairs_in_order_and_a_tie_counts_half():
    torch.manual_seed(0)
    yes, labels = torch.rand(60).double().round(decimals=1), torch.rand(60) < 0.3
    pairs = (yes[labels, None] - yes[~labels]).sign()
    scores = score(
        torch.stack([1 - yes, yes], 1), labels.double()[:, None], Spec(Tabular(1), (BINARY,))
    )
    assert scores["auc"] == pytest.approx(float(pairs.mean() + 1) / 2)


def test_the_rare_class_is_the_one_that_is_scored():
    no, labels = (
        torch.tensor([0.9, 0.8, 0.7, 0.2, 0.1, 0.1, 0.1]),
        torch.tensor([0, 1, 0, 1, 1, 1, 1]),
    )
    scores = score(
        torch.stack([no, 1 - no], 1), labels.double()[:, None], Spec(Tabular(1), (BINARY,))
    )
    shown = [scores[key] for key in ("average_precision", "precision", "recall", "majority_rate")]
    assert shown == pytest.approx([(1 + 2 / 3) / 2, 2 / 3, 1, 5 / 7])


def test_rows_of_one_class_have_no_ranking():
    scores = score(torch.full((3, 2), 0.5), torch.zeros(3, 1), Spec(Tabular(1), (BINARY,)))
    assert "auc" not in scores
