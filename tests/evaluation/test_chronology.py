import numpy as np
import pandas as pd
import pytest
import torch

ROWS = 300
DAYS = np.arange(ROWS)
COURSES = {
    "steady": lambda random: 0,
    "wandering": lambda random: 3 * np.sin(DAYS / 17) + random.normal(0, 0.1, ROWS).cumsum(),
    "rising": lambda random: DAYS / 20,
}


def dated(course):
    random = np.random.default_rng(0)
    x = random.normal(size=ROWS)
    y = 2 * np.sin(2 * x) + COURSES[course](random) + random.normal(0, 0.3, ROWS)
    days = pd.date_range("2021-01-01", periods=ROWS)
    return pd.DataFrame({"day": days, "x": x, "y": y}).sample(frac=1, random_state=0)


def is_forward(split, frame):
    days = frame.day.to_numpy()
    return all(days[fold.train].max() < days[fold.val].min() for fold in split.folds)


@pytest.mark.parametrize(
    ("course", "forward", "trend"),
    [("steady", False, False), ("wandering", True, False), ("rising", True, True)],
)
def test_time_steers_the_split_and_the_inputs_only_where_it_matters(
    problem, course, forward, trend
):
    made = problem(frame := dated(course))
    assert is_forward(made.split, frame) == forward
    encoder, scaler = made.dataset.encoder, made.split.kept.scaler
    later = encoder.encode(pd.DataFrame({"day": ["2030-01-01", "2030-01-08"], "x": 0.0}))
    assert torch.allclose(*scaler(later)) != trend
    assert not scaler.unfamiliar(later).any()


def test_typed_folds_win_and_the_scope_says_what_they_are_for(problem):
    split = problem(frame := dated("wandering"), "validation=kfold").split
    assert not is_forward(split, frame)
    assert "not later" in split.scope


def test_units_that_span_all_dates_are_new_as_well_as_later(problem):
    frame = dated("wandering").assign(rig=[f"R{n}" for n in DAYS % 25])
    split = problem(frame, "data.drop=rig").split
    assert is_forward(split, frame)
    for fold in split.folds:
        assert set(frame.rig.iloc[fold.train]).isdisjoint(frame.rig.iloc[fold.val])


def test_one_timed_sweep_of_a_calibration_is_no_drift(problem):
    frame = dated("steady").sort_values("day").assign(x=DAYS / 30, y=np.sqrt(DAYS + 50))
    assert problem(frame).split.name == "10-fold"
