"""Every score equals scikit-learn's, with and without weights."""

import numpy as np
import pytest
import torch

from nnfit.objectives.scores import score
from nnfit.spec import Spec, Tabular, Target

metrics = pytest.importorskip("sklearn.metrics")

pytestmark = [
    pytest.mark.parametrize("seed", range(5)),
    pytest.mark.parametrize("is_weighted", [False, True]),
]


def compare(predictions, actual, target, random, is_weighted, theirs):
    weights = random.exponential(size=len(actual)) * (random.random(len(actual)) > 0.1)
    weights = weights if is_weighted else None
    ours = score(
        torch.from_numpy(predictions),
        torch.from_numpy(actual).double()[:, None],
        Spec(Tabular(1), (target,)),
        None if weights is None else torch.from_numpy(weights),
    )
    for key, (function, arguments, options) in theirs.items():
        expected = function(*arguments, sample_weight=weights, **options)
        assert ours[key] == pytest.approx(expected, rel=0, abs=1e-9), key


def test_a_quantity(seed, is_weighted):
    random = np.random.default_rng(seed)
    actual = random.normal(5, 2, 500)
    predicted = actual + random.standard_t(3, 500)
    functions = {
        "mse": metrics.mean_squared_error,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    theirs = {key: (function, (actual, predicted), {}) for key, function in functions.items()}
    compare(predicted[:, None], actual, Target("y"), random, is_weighted, theirs)


@pytest.mark.parametrize("shares", [(0.95, 0.05), (0.5, 0.5), (0.6, 0.3, 0.07, 0.03)], ids=str)
def test_classes(seed, is_weighted, shares):
    random, count = np.random.default_rng(seed), len(shares)
    actual = random.choice(count, 500, p=shares)
    odds = np.exp((random.normal(size=(500, count)) + np.eye(count)[actual]).round(1))  # with ties
    p = odds / odds.sum(axis=1, keepdims=True)
    said, ranked = (actual, p.argmax(axis=1)), (actual, p[:, 1] if count == 2 else p)
    theirs = {
        "accuracy": (metrics.accuracy_score, said, {}),
        "balanced_accuracy": (metrics.balanced_accuracy_score, said, {}),
        "f1": (metrics.f1_score, said, {"average": "macro"}),
        "log_loss": (metrics.log_loss, (actual, p), {}),
        "auc": (metrics.roc_auc_score, ranked, {"multi_class": "ovr"}),
        "average_precision": (metrics.average_precision_score, ranked, {}),
    }
    if count == 2:
        theirs["precision"] = metrics.precision_score, said, {}
        theirs["recall"] = metrics.recall_score, said, {}
    compare(p, actual, Target("y", tuple("abcd"[:count])), random, is_weighted, theirs)
