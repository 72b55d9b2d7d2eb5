import numpy as np
import pandas as pd
import pytest


def plane(seed=0, rows=200):
    a, b, noise = np.random.default_rng(seed).uniform(-2, 2, (3, rows))
    return pd.DataFrame({"a": a, "b": b, "y": 3 * a + b + noise / 4}).round(3)


@pytest.mark.parametrize("column", ["a", "y"])
@pytest.mark.parametrize("value", [-65.0, 1234567.0])
def test_a_wild_cell_is_named_and_its_row_left_out(problem, column, value):
    (frame := plane()).loc[7, column] = value
    dataset = problem(frame).dataset
    assert len(dataset.rows) == 199
    assert f"row 9, where {column} is {value:.0f}" in " ".join(dataset.notes)
    assert len(problem(frame, "data.outliers=keep").dataset.rows) == 200


def test_a_wild_rating_is_left_out(problem):
    pairs = np.arange(300)
    frame = pd.DataFrame({"user": pairs // 20, "item": pairs % 20, "y": 1 + pairs * 7 % 5})
    frame.loc[5, "y"] = 444
    assert problem(frame, data="ratings").dataset.rows.targets.max() == 5


@pytest.mark.parametrize("seed", range(5))
def test_a_heavy_tail_keeps_every_row(problem, seed):
    random = np.random.default_rng(seed)
    tails = {"a": random.standard_cauchy(200), "y": random.lognormal(0, 2.5, 200)}
    assert len(problem(plane(seed).assign(**tails)).dataset.rows) == 200


@pytest.mark.parametrize("far", [12.0, 900.0])
def test_a_far_point_that_its_target_bears_out_is_trained_on_and_not_scored(problem, far):
    (frame := plane(rows=15)).loc[3] = far, 0, 3 * far
    split = problem(frame).split
    assert all(3 in fold.train for fold in (*split.folds, split.kept))
    assert (len(split.held_out), split.scope[:11]) == (14, "with a from")
