"""Intervals hold their level, and follow a row only as far as held-out errors prove it."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nnfit.errors import UserError
from nnfit.evaluation.crossfit import Parts
from nnfit.evaluation.intervals import Interval, checked_level, fit_interval


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def fitted(predictions, actual, rows=None, units=None, weights=None):
    units = torch.arange(len(actual)) if units is None else units
    parts = Parts.of(units, weights)
    return fit_interval(predictions, actual, rows, parts, bool(actual.min() >= 0))[0]


def inside(interval, predictions, actual, rows=None, level=0.9):
    lower, upper = interval(predictions, rows, level)
    return ((lower <= actual) & (actual <= upper)).double()


def by_fifths(values, keys):
    return [float(values[rows].mean()) for rows in keys.argsort().tensor_split(5)]


@pytest.mark.parametrize("tied", [1, 60], ids=["independent", "in ten blocks of time"])
def test_relative_noise_is_covered_in_every_fifth_with_no_negative_bound(tied):
    def draw(count):
        size = (2 * normal(count)).exp()
        return size, size * (1 + normal(count) / 10)

    interval, (size, actual) = fitted(*draw(600), units=torch.arange(600) // tied), draw(10_000)
    assert by_fifths(inside(interval, size, actual), size) == pytest.approx([0.9] * 5, abs=0.05)
    assert interval(size, None)[0].min() >= 0


def test_a_fifth_whose_errors_have_another_shape_is_not_covered_twice_over():
    def draw(count):
        predictions = torch.rand(count).double() - 2
        errors = torch.where(predictions < -1.8, 0.8 + normal(count) / 8, normal(count))
        return predictions, predictions + errors

    interval, new = fitted(*draw(1500)), draw(10_000)
    assert by_fifths(inside(interval, *new), new[0]) == pytest.approx([0.9] * 5, abs=0.05)


@pytest.mark.parametrize("cause", ["number", "gap"])
def test_the_width_follows_an_input_that_the_prediction_does_not_show(cause):
    def draw(count):
        rows, predictions = normal(count, 8), normal(count)
        is_noisy = rows[:, 3] > 0.5
        if cause == "gap":
            rows[:, 3] = normal(count).masked_fill(is_noisy, torch.nan)
        return predictions, predictions + normal(count) * (1 + 4 * is_noisy), rows, is_noisy

    interval, (*new, is_noisy) = fitted(*draw(2000)[:3]), draw(10_000)
    covered = inside(interval, *new)
    assert [covered[is_noisy].mean(), covered[~is_noisy].mean()] == pytest.approx(
        [0.9] * 2, abs=0.06
    )
    again = Interval.of_state(interval.state_dict())
    assert torch.equal(again(new[0], new[2])[1], interval(new[0], new[2])[1])


def test_even_noise_keeps_one_symmetric_width_among_many_columns():
    simple = 0
    for _ in range(20):
        predictions = normal(150)
        interval = fitted(predictions, predictions + normal(150), normal(150, 40))
        simple += interval.scale is None and torch.equal(*interval.reaches.T)
    assert simple >= 18


def test_skewed_errors_are_missed_as_often_on_either_side():
    held_out, new = normal(2, 5000).exp() - 1.65
    lower, upper = fitted(torch.zeros(5000).double(), held_out)(torch.zeros(5000).double(), None)
    shares = [float((new < lower).double().mean()), float((new > upper).double().mean())]
    assert shares == pytest.approx([0.05, 0.05], abs=0.015)


@pytest.mark.parametrize("level", [0.5, 0.8, 0.99])
def test_any_level_holds(level):
    zero, (held_out, new) = torch.zeros(8000).double(), normal(2, 8000) ** 3
    share = inside(fitted(zero, held_out), zero, new, level=level).mean()
    assert share == pytest.approx(level, abs=0.02)


def test_eleven_rows_give_the_largest_error():
    errors, zero = normal(11), torch.zeros(11).double()
    assert fitted(zero, errors)(zero, None)[1][0] == errors.abs().max()


@pytest.mark.parametrize(("shared", "own"), [(1, 0.1), (1, 1), (0, 1)])
def test_four_set_points_are_enough_on_average(shared, own):
    units, zero, shares = torch.arange(4).repeat_interleave(10), torch.zeros(500).double(), []
    for _ in range(100):
        interval = fitted(zero[:40], shared * normal(4)[units] + own * normal(40), units=units)
        shares.append(inside(interval, zero, shared * normal(500) + own * normal(500)).mean())
    assert 0.86 < torch.stack(shares).mean() < 0.98


def test_a_row_of_no_weight_changes_nothing():
    errors, zero = normal(25), torch.zeros(26).double()
    weights = torch.cat([torch.ones(25), torch.zeros(1)]).double()
    wild = fitted(zero, torch.cat([errors, torch.tensor([1e6])]), weights=weights)
    assert wild(zero, None)[1][0] == pytest.approx(fitted(zero[:25], errors)(zero, None)[1][0])


@settings(max_examples=40)
@given(
    count=st.integers(1, 150),
    tied=st.integers(1, 20),
    size=st.sampled_from([0, 1e-200, 1, 1e200]),
    levels=st.lists(st.floats(1e-3, 1 - 1e-6), min_size=2, max_size=2).map(sorted),
)
def test_a_higher_level_holds_a_lower_one_and_both_hold_the_prediction(count, tied, size, levels):
    predictions, rows = size * normal(count), normal(count, 2)
    actual = predictions + size * normal(count).exp() * rows[:, 0].exp()
    parts = Parts.of(torch.arange(count) // tied)
    interval = fit_interval(predictions, actual, rows, parts, is_positive=False)[0]
    (low, high), (lower, higher) = (interval(predictions, 1e9 * rows, level) for level in levels)
    ladder = torch.stack([lower, low, predictions, high, higher])
    assert ladder.isfinite().all()
    assert (ladder.diff(dim=0) >= 0).all()


def test_a_stored_half_width_serves_its_own_level_alone():
    interval, zero = Interval.of_half_width(2.5), torch.zeros(1).double()
    assert [float(bound) for bound in interval(zero, None)] == [-2.5, 2.5]
    with pytest.raises(UserError, match="only its 90% interval"):
        interval(zero, None, 0.95)


@pytest.mark.parametrize("level", ["95", "0", "1", "nan", "high", None])
def test_a_level_must_be_a_share(level):
    with pytest.raises(UserError, match=r"such as 0\.95"):
        checked_level(level)
