"""The estimators on their own. tests/sklearn has them inside scikit-learn."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import nnfit

QUICK = {"model": "linear", "optimizer": "lm", "validation": "none", "max_epochs": 30}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 2))
Y = X @ [2, -1] + RANDOM.normal(size=40) / 10

ALONE = """
import pickle, sys
sys.modules["sklearn"] = None
import numpy as np, nnfit
x = np.random.default_rng(0).uniform(-2, 2, (60, 1))
fitted = pickle.loads(pickle.dumps(nnfit.Regressor(model="polynomial").fit(x, x[:, 0] ** 2)))
lower, upper = fitted.predict_interval(x)
assert fitted.score(x, x[:, 0] ** 2) > 0.99 and (lower < upper).all() and fitted.verdict_
"""


def test_without_scikit_learn_a_fit_pickles_prints_nothing_and_leaves_no_file(tmp_path):
    command = [sys.executable, "-c", ALONE]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ended.stderr, ended.stdout, ended.returncode) == ("", "", 0)
    assert not list(tmp_path.iterdir())


def test_labels_come_back_as_they_were_given():
    for classes in (["AaBb", "aabb", "NA"], [-999, 99, 7], [True, False]):
        labels = np.array(classes)[(X[:, 0] * 1.5 + 1.5).clip(0, len(classes) - 1).astype(int)]
        fitted = pickle.loads(pickle.dumps(nnfit.Classifier(**QUICK).fit(X, labels)))
        assert fitted.classes_.tolist() == sorted(classes)
        assert fitted.predict(X).dtype == labels.dtype
        assert fitted.score(X, labels) > 0.9
        assert (fitted.classes_[fitted.predict_proba(X).argmax(1)] == fitted.predict(X)).all()


def test_every_column_of_a_dataframe_is_used_and_matched_by_name():
    frame = pd.DataFrame({"y": X[:, 0], "a, [b]": X[:, 1], "y ": range(40)}, index=[5] * 40)
    y = Y + np.arange(40)
    fitted = nnfit.Regressor(**QUICK).fit(frame, pd.Series(y))
    assert fitted.feature_names_in_.tolist() == list(frame)
    assert fitted.score(frame.iloc[:, [1, 0, 2]], y) > 0.999
    np.testing.assert_array_equal(fitted.predict(frame.to_numpy()), fitted.predict(frame))


def test_whole_weights_equal_repeated_rows():
    weights = RANDOM.integers(4, size=40)
    weighted = nnfit.Regressor(model="linear", validation="none").fit(
        X, Y**2, sample_weight=weights
    )
    design = np.c_[X, np.ones(40)]
    line = np.linalg.lstsq(design.repeat(weights, 0), (Y**2).repeat(weights))[0]
    np.testing.assert_allclose(weighted.predict(X), design @ line, atol=1e-3)


def test_parameters_reach_the_run():
    estimator = nnfit.Regressor(**QUICK, overrides=["model.replicas=1"])
    estimator.set_params(model="mlp", width=(np.int64(3), 2), max_epochs=2)
    assert estimator.fit(X, Y).metrics_["parameters"] == 9 + 8 + 3
    assert repr(nnfit.Classifier(lr=0.1)) == "Classifier(lr=0.1)"
    with pytest.raises(nnfit.UserError, match="Choose from: model, "):
        estimator.set_params(size=3)


@pytest.mark.parametrize(
    ("x", "y", "said"),
    [
        (X[:, 0], Y, "Reshape your data"),
        (X, Y[:5], "40 rows, and y has 5"),
        (X, np.where(Y > 0, Y, np.nan), "contains NaN"),
        (X, np.where(Y > 0, "yes", "no"), "nnfit.Classifier"),
    ],
)
def test_bad_input_is_named(x, y, said):
    with pytest.raises(nnfit.UserError, match=said):
        nnfit.Regressor().fit(x, y)
