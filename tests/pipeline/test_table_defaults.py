"""What the default recipes promise on kinds of table that a plain MLP does badly on."""

import numpy as np
import pandas as pd
import pytest

from nnfit.pipeline.frames import fit_in_memory


def errors(train, fresh, *overrides):
    model = fit_in_memory(train, "y", ["trainer.record=false", *overrides]).model
    return model, model.predict(fresh.drop(columns="y")).prediction - fresh.y


def test_a_few_set_points_get_a_low_order_curve():
    def emf(celsius):
        return 0.04 * celsius + 6e-6 * celsius**2 - 4e-9 * celsius**3

    rng, points = np.random.default_rng(0), np.repeat(np.linspace(0, 1000, 6), 10)
    between = np.linspace(0, 1000, 99)
    train = pd.DataFrame({"emf": emf(points) + rng.normal(0, 1e-3, 60), "y": points})
    model, found = errors(train, pd.DataFrame({"emf": emf(between), "y": between}))
    line = np.polyval(np.polyfit(train.emf, train.y, 1), emf(between)) - between
    assert {part.architecture.name for part in model.parts} <= {"polynomial", "linear"}
    assert found.std() < line.std() / 3


def test_steps_among_heavy_tails_are_found_and_a_skewed_mean_stays_unbiased():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.exp(3 * rng.normal(size=(3000, 8)))).add_prefix("x")
    means = 1e100 * np.exp(2.0 * (frame.x0 > 3) * (frame.x1 < 2) + (frame.x2 > 0.1))
    train, fresh = frame.assign(y=means * rng.gamma(25, 0.04, 3000))[:1000], frame.assign(y=means)
    model, found = errors(train, fresh[1000:], "validation=holdout", "data.outliers=keep")
    assert found.abs().mean() < 0.2 * means.mean()
    assert found.mean() == pytest.approx(0, abs=0.05 * means.mean())
    assert (found + fresh.y[1000:] > 0).all()
    assert {part.scaling for part in model.parts} == {0, 1}  # the fold's network joins
