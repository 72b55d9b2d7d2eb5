"""New rows are called worse than claimed when they are, and hardly ever when they are not."""

import pytest
import torch

from nnfit.evaluation.crossfit import Sample
from nnfit.evaluation.drift import Claim, TargetErrors
from nnfit.objectives.scores import Answers
from nnfit.spec import Spec, Tabular, Target

SPEC = Spec(Tabular(1), (Target("y"),))
NOISES = {"normal": torch.randn, "skewed": lambda count: torch.randn(count).exp() - 1.65}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def summed_up(errors, reach, units=None):
    zero = torch.zeros(len(errors), 1).double()
    answers = Answers(zero, zero - reach, zero + reach, zero.long(), zero[:, 0].bool())
    sample = Sample.of(torch.arange(len(errors)) if units is None else units)
    return TargetErrors.of(answers, errors.double()[:, None], SPEC, sample)


def is_worse(held_out, new, units=None):
    reach = held_out.abs().quantile(0.9, interpolation="higher")
    (claim,) = Claim({}, summed_up(held_out, reach)).at_level(0.9, SPEC).errors
    return summed_up(new, reach, units)[0].is_worse(claim)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("held_out", "new"), [(200, 3), (200, 2000), (20, 500)])
def test_fresh_rows_raise_at_most_five_alarms_in_a_hundred(noise, held_out, new):
    draw = NOISES[noise]
    assert sum(is_worse(draw(held_out), draw(new)) for _ in range(100)) <= 5


def test_rows_that_share_their_luck_are_not_many_witnesses():
    units = torch.arange(4).repeat_interleave(200)
    assert sum(is_worse(torch.randn(500), torch.randn(4)[units], units) for _ in range(100)) <= 5


@pytest.mark.parametrize(("count", "gain", "offset"), [(3, 1, 4), (300, 1, 0.8), (300, 1.5, 0)])
def test_an_offset_or_more_noise_is_found(count, gain, offset):
    found = [is_worse(torch.randn(500), gain * torch.randn(count) + offset) for _ in range(20)]
    assert sum(found) >= 19


def test_a_change_too_small_to_matter_is_none_however_many_rows_show_it():
    assert not is_worse(torch.randn(100_000), 1.03 * torch.randn(100_000) + 0.1)
