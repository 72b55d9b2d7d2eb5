"""The estimators inside scikit-learn. `make test-sklearn` runs this where it is installed.

NNFIT_CHECK_DEFAULTS=1 puts the default settings through `check_estimator`, which takes minutes.
"""

import os

import numpy as np
import pandas as pd
import pytest

from nnfit.estimators import Classifier, Regressor

pytest.importorskip("sklearn")

from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

QUICK = {"model": "linear", "optimizer": "lm", "validation": "none", "max_epochs": 20}
SETTINGS = {} if os.environ.get("NNFIT_CHECK_DEFAULTS") else QUICK
# With the default settings. A linear fit with no validation passes every check.
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Repeating or removing rows changes the folds, and so which networks the blend takes."
    ),
}


@parametrize_with_checks(
    [Regressor(**SETTINGS), Classifier(**SETTINGS)],
    expected_failed_checks=lambda _: {} if SETTINGS else EXPECTED_FAILURES,
    xfail_strict=True,
)
def test_check_estimator(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_finds_the_curve():
    x = np.random.default_rng(0).uniform(-2, 2, (60, 1))
    pipeline = make_pipeline(StandardScaler(), Regressor(**QUICK))
    search = GridSearchCV(pipeline, {"regressor__model": ["linear", "mlp"]}, cv=2)
    search.fit(x, x[:, 0] ** 2)
    assert search.best_params_ == {"regressor__model": "mlp"}
    assert search.best_score_ > 0.95


def test_a_dataframe_with_categories_is_cross_validated_by_probabilities():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.normal(size=90), "kind": random.choice(["a", "b"], 90)})
    labels = np.where(frame["size"] + 2 * (frame.kind == "a") > 1, "yes", "no")
    assert cross_val_score(Classifier(**QUICK), frame, labels, cv=2, scoring="roc_auc").min() > 0.95


def test_the_score_is_scikit_learns():
    random = np.random.default_rng(0)
    x, y, weights = random.normal(size=(30, 2)), random.normal(size=(30, 2)), random.random(30)
    fitted = Regressor(**QUICK).fit(x, y)
    y[:, 1] = 3
    expected = r2_score(y, fitted.predict(x), sample_weight=weights)
    assert fitted.score(x, y, weights) == pytest.approx(expected, abs=1e-12)
