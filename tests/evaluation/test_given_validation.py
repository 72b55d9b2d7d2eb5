"""A user's own validation file."""

import numpy as np
import pandas as pd
import pytest
import torch

from nnfit import config
from nnfit.data import sources
from nnfit.errors import UserError
from nnfit.evaluation.problem import Problem


def readings(count, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 2))
    return pd.DataFrame(
        {"a": x[:, 0], "b": x[:, 1], "y": x.sum(axis=1) + random.normal(size=count)}
    )


@pytest.fixture
def given(tmp_path):
    def problem(train, val, source="table", split="auto", test=None, **options):
        for key, frame in {"path": train, "val_path": val, "test_path": test}.items():
            if frame is not None:
                options[key] = str(tmp_path / f"{key.removesuffix('_path')}.csv")
                frame.to_csv(options[key], index=False)
        data = config.Data(source, target="y", **options)
        return Problem.of(sources.load(data), data, config.Validation(split))

    return problem


@pytest.mark.parametrize("split", ["auto", "holdout"])
def test_the_given_rows_are_scored_and_never_trained_on(given, split):
    val = readings(20, 1)
    problem = given(readings(50, 0), val, split=split)
    assert problem.split.folds == (problem.split.kept,)
    assert problem.split.kept.train.tolist() == list(range(50))
    assert np.allclose(problem.scored["val"].targets[:, 0], val.y)
    assert problem.split.scope == "like those in val.csv"


def test_a_typed_cross_validation_pools_the_rows(given):
    problem = given(readings(50, 0), readings(20, 1), split="kfold")
    assert len(problem.split.held_out) == 70
    assert "count as any others" in problem.dataset.notes[-1]


@pytest.mark.parametrize(
    ("source", "columns", "strangers"),
    [
        ("table", {"kind": [*"abc"] * 4}, {"kind": ["z", "a"]}),
        ("text", {"text": [f"so {n}" for n in range(12)]}, {"text": ["a longer new text", "so"]}),
        ("ratings", {"user": [*"abc"] * 4, "item": [*"wxyz"] * 3}, {"user": "q", "item": [*"wx"]}),
    ],
)
def test_the_encoder_learns_nothing_from_them(given, source, columns, strangers):
    train = pd.DataFrame(columns).assign(y=np.linspace(1, 5, 12))
    problem = given(train, pd.DataFrame(strangers).assign(y=[1.5, 2.5]), source)
    assert problem.dataset.encoder == given(train, None, source).dataset.encoder
    assert problem.split.held_out.tolist() == [12, 13]


def test_copies_of_training_rows_are_no_evidence(given):
    train, val = readings(50, 0), readings(20, 1)
    problem = given(train, pd.concat([train[:10], val]))
    assert np.allclose(problem.scored["val"].targets[:, 0], val.y)
    assert len(problem.split.kept.train) == 50
    assert "left out: 10 of 30" in problem.dataset.notes[-1]


def test_the_training_file_given_again_is_cross_validated(given):
    problem = given(readings(50, 0), readings(50, 0))
    assert (problem.split.name, len(problem.dataset.rows)) == ("10-fold", 50)


def test_the_validation_file_given_again_is_no_test(given):
    problem = given(readings(50, 0), readings(20, 1), test=readings(20, 1))
    assert problem.dataset.test is None


@pytest.mark.parametrize(("options", "link"), [({"group": "id"}, "group"), ({"drop": "id"}, "id")])
def test_the_scope_says_how_many_share_a_group_with_training_rows(given, options, link):
    train = readings(60, 0).assign(id=[f"p{n // 3}" for n in range(60)])
    val = readings(12, 1).assign(id=[f"p{19 + n // 3}" for n in range(12)])
    split = given(train, val, **options).split
    assert split.scope.endswith(f"of which 3 in 12 have a {link} that was trained on")
    assert len(split.units.unique()) == 4


def test_the_scope_says_if_they_are_not_the_latest(given):
    train, val = readings(50, 0).assign(t=range(50)), readings(20, 1)
    assert "not all later" in given(train, val.assign(t=range(20)), time="t").split.scope
    split = given(train, val.assign(t=range(50, 70)), time="t").split
    assert split.times.tolist() == list(range(50, 70))


def test_dates_and_weights_come_along(given):
    days = pd.date_range("2024-01-01", periods=70).strftime("%Y-%m-%d")
    train, val = readings(50, 0).assign(day=days[:50], w=1), readings(20, 1)
    problem = given(train, val.assign(day=days[50:], w=3), weight="w")
    assert torch.equal(problem.dataset.dates["day"].diff(), torch.ones(69).double())
    assert problem.scored["val"].weights.tolist() == [3] * 20


def test_what_the_file_lacks_is_named(given):
    train = readings(50, 0).assign(id=[*"ab"] * 25)
    with pytest.raises(UserError, match=r"val\.csv: It has no column id, which data\.group"):
        given(train, readings(20, 1), group="id")
    with pytest.raises(UserError, match=r"val\.csv: The model needs columns .* lacks: b"):
        given(readings(50, 0), readings(20, 1).drop(columns="b"))
