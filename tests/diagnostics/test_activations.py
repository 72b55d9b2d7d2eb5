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


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def one_dead_unit(layer):
    """Of four. The others are always on."""
    layer.requires_grad_(False).weight.zero_()
    layer.bias.copy_(torch.tensor([-1.0, 1, 1, 1]))
    return layer


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Linear(4, 4)],
        [nn.Conv1d(4, 4, 1)],
        [nn.Linear(4, 4), Calls(lambda x: x.mT)],
        [nn.Linear(4, 4), nn.Conv1d(4, 4, 1)],
        [nn.Conv1d(4, 4, 1), Calls(lambda x: x.mT), nn.LayerNorm(4)],
        [nn.Linear(4, 4), Calls(lambda x: x.mT.contiguous()), nn.BatchNorm1d(4)],
        [nn.Flatten(0, 1), nn.Linear(4, 4), Calls(lambda x: x[..., None].repeat(1, 1, 3))],
    ],
)
def test_units_are_found_on_the_axis_where_the_layer_before_put_them(layers):
    one_dead_unit([layer for layer in layers if hasattr(layer, "bias")][-1])
    network = nn.Sequential(*layers, nn.ReLU())
    [found] = measure(network, torch.randn(2, 4, 4)).values()
    assert found["dead"] == 0.25


def test_the_units_of_a_sequence_are_found_under_vmap_and_after_a_function():
    first, x = one_dead_unit(nn.Linear(3, 4)), torch.randn(2, 2, 5, 3)

    def watched(rows):
        with watching(network := nn.Sequential(first, nn.ReLU())) as seen:
            network(rows)
        return seen["1"]

    assert statistics(torch.vmap(watched)(x), False)["dead"].tolist() == [0.25, 0.25]
    network = nn.Sequential(first, Calls(lambda y: y.relu()), nn.Linear(4, 1))
    assert measure(network, x[0])["0.relu"]["dead"] == 0.25


def test_a_function_is_watched_where_it_is_hidden_and_a_lone_number_is_passed_over():
    gate, first = nn.Sigmoid(), one_dead_unit(nn.Linear(4, 4))
    gated = Calls(lambda x: (gate(torch.tensor(0.0)) * x.mul(9).tanh()).tanh())
    gated.gate = gate
    found = measure(nn.Sequential(first, gated, nn.Linear(4, 1), Calls(torch.sigmoid)), INPUTS)
    assert {name: layer["saturated"] for name, layer in found.items()} == {
        "0.tanh": 1,
        "0.tanh.2": 0,
    }
