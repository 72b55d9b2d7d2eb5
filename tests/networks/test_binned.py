import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from nnfit.networks.binned import Binned, Link, Ramps
from nnfit.networks.fitting import TrainingSample
from nnfit.networks.projected import Components
from nnfit.recipe import Architecture
from nnfit.spec import Spec, Tabular, Target


def sample(x, y, zero=0.0):
    return TrainingSample(x, y[:, None], torch.ones(len(x)), torch.tensor([zero]), len(x))


@settings(max_examples=40)
@given(st.integers(0, 2**31), st.integers(2, 200), st.integers(0, 30))
def test_ramps_are_centred_bounded_and_never_fall_however_wild_the_numbers(seed, rows, bins):
    noise = torch.randn(5, rows, generator=torch.Generator().manual_seed(seed))
    kinds = [noise[0], (8 * noise[1]).exp(), noise[2].relu().round(), noise[3] > 0, noise[4] * 0]
    (ramps := Ramps(5, bins, height=1)).fit_(x := torch.stack(kinds))
    assert ramps(x).mean(dim=1).abs().max() < 1e-3
    wider = torch.cat([x, torch.tensor([-1e30, 1e30]).expand(5, 2)], dim=1).sort(dim=1).values
    assert ramps(wider).abs().max() <= 6
    assert (ramps(wider).diff(dim=1) >= 0).all()


def test_a_value_that_most_rows_share_leaves_the_ramps_to_the_others():
    amounts = torch.cat([torch.zeros(950), torch.arange(1.0, 51)])
    flags = torch.arange(1000.0) % 2
    (ramps := Ramps(2, 8, height=1)).fit_(torch.stack([amounts, flags]))
    used = ramps.columns[2:][ramps.slope[2:, 0] > 0]
    assert set(used.tolist()) == {0}
    assert len(used) >= 8


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_target_keeps_its_sign_and_starts_at_its_mean(sign):
    y = sign * torch.linspace(-3, 3, 200).exp()
    scaled, zero = (y - y.mean()) / y.std(), float(-y.mean() / y.std())
    (link := Link(Spec(Tabular(1), (Target("y"),)))).fit_(sample(y[:, None], scaled, zero))
    outputs = link(torch.tensor([[0.0], [-8.0], [1e9]]))[:, 0]
    assert outputs[0] == pytest.approx(0, abs=1e-6)
    assert (sign * (outputs - zero) > 0).all()
    assert outputs.isfinite().all()


def test_a_target_of_both_signs_has_no_link():
    y = torch.linspace(-3, 3, 200).exp() - 1
    (link := Link(Spec(Tabular(1), (Target("y"),)))).fit_(sample(y[:, None], y))
    assert link(torch.tensor([[-8.0]])) < -1


def test_thousands_of_levels_cost_a_few_weights_each():
    spec = Spec(Tabular(1, (3, 10_000)), (Target("y"),))
    network = Binned(spec, Architecture("binned", 128, embedding=4))
    assert sum(weight.numel() for weight in network.parameters()) < 25_000


def test_components_are_white_and_those_beyond_the_rank_are_zero():
    torch.manual_seed(0)
    x = torch.randn(40, 3).double() @ torch.randn(3, 200).double()
    (components := Components(200, 5).double()).fit_(x)
    expected = torch.tensor([1.0, 1, 1, 0, 0]).double().diag()
    assert_close(components(x).T.cov(correction=0), expected)
