import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from nnfit.config.composing import compose
from nnfit.data import tables
from nnfit.evaluation.curves import best_curve
from nnfit.evaluation.linear import Design, LinearFit
from nnfit.evaluation.problem import Problem


def study_of(frame, *overrides, weights=None):
    config = compose(["data=table", "data.target=y", *overrides])[0].config
    dataset = tables.load(config.data, frame)
    rows = dataclasses.replace(dataset.rows, weights=weights)
    return Problem.of(dataclasses.replace(dataset, rows=rows), config.data, config.validation)


def held_out_rmse(problem, predictions):
    return float((predictions - problem.scored["val"].targets).square().mean().sqrt())


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("classes", [0, 3])
def test_a_linear_fit_is_at_the_minimum_of_its_weighted_loss(classes, sparse):
    torch.manual_seed(0)
    x, weights = (torch.rand(200, 12) < 0.3).double(), torch.rand(200).double() + 0.5
    y = (x[:, :2].sum(dim=1) + torch.rand(200)).floor()
    design = Design(x.to_sparse() if sparse else x, weights)
    weight, bias = (each.requires_grad_() for each in LinearFit(design, y, classes).solve(0.01))
    outputs = x @ weight.T + bias
    squares = (outputs[:, 0] - y).square() / 2
    losses = F.cross_entropy(outputs, y.long(), reduction="none") if classes else squares
    (losses @ weights / weights.sum() + 0.01 * weight.square().sum() / 2).backward()
    assert max(weight.grad.abs().max(), bias.grad.abs().max()) < 5e-4


def test_the_baseline_does_not_interpolate_a_table_as_wide_as_it_is_long():
    rng = np.random.default_rng(0)
    cause = rng.normal(size=(100, 1))
    frame = pd.DataFrame(cause + rng.normal(size=(100, 90))).add_prefix("x")
    problem = study_of(frame.assign(y=3 * cause[:, 0] + rng.normal(size=100)))
    assert held_out_rmse(problem, problem.baseline.held_out) < 1.3  # the noise is 1


def test_the_baseline_learns_thousands_of_levels():
    rng = np.random.default_rng(0)
    shops, x = rng.integers(1500, size=9000), rng.normal(size=9000)
    y = rng.normal(0, 3, 1500)[shops] + x + rng.normal(0, 0.1, 9000)
    problem = study_of(pd.DataFrame({"shop": [f"s{n}" for n in shops], "x": x, "y": y}))
    assert held_out_rmse(problem, problem.baseline.held_out) < 1


def test_whole_weights_equal_repeated_rows_in_the_baseline():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("aby"))
    counts = rng.integers(1, 5, 40)
    weighted = study_of(frame, "validation=none", weights=torch.tensor(counts).double())
    repeated = study_of(frame.loc[frame.index.repeat(counts)], "validation=none")
    rows = weighted.dataset.rows.inputs
    assert_close(weighted.baseline.kept.apply_to(rows), repeated.baseline.kept.apply_to(rows))


CURVES = {
    "polynomial": lambda x: 1e100 * (x**3 - x),
    "cycles": lambda x: x + np.sin(70 * x) + np.cos(23 * x) / 2,
    "exponentials": lambda x: 2 * np.exp(-2 * x) - np.exp(-15 * x),
}


@pytest.mark.parametrize("name", CURVES)
def test_the_curve_that_made_the_rows_is_found_and_reaches_the_noise(name):
    x = np.linspace(0, 1, 90)
    noise = 1e-4 * CURVES[name](x).std()
    y = CURVES[name](x) + np.random.default_rng(0).normal(0, noise, 90)
    problem = study_of(pd.DataFrame({"x": x, "y": y}), "validation=kfold")
    (design, _), held_out = best_curve(problem.split)
    assert design.name == name
    assert 0.8 * noise < held_out_rmse(problem, held_out) < 1.3 * noise
