import pytest
import torch
from torch import nn

from nnfit.diagnostics.activations import Seen, squashes, statistics, watching
from nnfit.networks.layers import ACTIVATIONS

# Four units: always far below zero, always far above, far out on either side, and near zero.
INPUTS = torch.tensor([[-9.0, 9.0, -9.0, -0.01], [-8.0, 8.0, 9.0, 0.01]])


def measure(network, x):
    with watching(network) as seen:
        network(x)
    return {
        name: {
            key: value.item()
            for key, value in statistics(
                Seen(*(t[None] for t in call)), squashes(network, name)
            ).items()
        }
        for name, call in seen.items()
    }


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_saturated_and_dead_follow_the_activation(name):
    expected = {"tanh": (0.75, 0.5), "hardtanh": (0.75, 0.5), "sigmoid": (0.75, 0.5)}
    expected |= {"leaky_relu": (0, 0), "identity": (0, 0)}
    found = measure(nn.Sequential(ACTIVATIONS[name]()), INPUTS)["0"]
    assert (found["saturated"], found["dead"]) == expected.get(name, (0, 0.25))


def test_a_module_used_twice_in_place_is_read_twice_and_rightly():
    relu = nn.ReLU(inplace=True)
    flip = nn.Linear(4, 4, bias=False).requires_grad_(False)
    flip.weight.copy_(-torch.eye(4))
    found = measure(nn.Sequential(relu, flip, relu), INPUTS.clone())
    assert {name: layer["dead"] for name, layer in found.items()} == {"0": 0.25, "0.2": 1.0}


def test_no_hook_outlives_an_error():
    layer = nn.Tanh()
    with pytest.raises(ZeroDivisionError), watching(nn.Sequential(layer)):
        raise ZeroDivisionError
    assert not layer._forward_hooks and not layer._forward_pre_hooks
