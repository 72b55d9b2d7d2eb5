import itertools
from typing import get_args

import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from nnfit.errors import UserError
from nnfit.networks.convolutional import CNN, DeepCNN, Inception, ResNet
from nnfit.networks.dropout import QuickDropout
from nnfit.networks.recommender import Recommender
from nnfit.networks.sequence import GRU, LSTM, RNN, RecurrentBlock, TextCNN
from nnfit.recipe import Architecture, Norm, Pool
from nnfit.spec import Images, Pairs, Spec, Target, Tokens

IMAGE_NETWORKS = [CNN, DeepCNN, ResNet, Inception]
TEXT_NETWORKS = [(TextCNN, "cnn"), (RNN, "rnn"), (LSTM, "lstm"), (GRU, "gru")]
TEXTS = torch.tensor([[5, 6, 7, 8, 9], [4, 3, 0, 0, 0], [1, 1, 1, 0, 0], [0, 0, 0, 0, 0]])
PAIRS = torch.tensor([[1, 2], [3, 0], [0, 4], [0, 0]])
EVERY_NETWORK = [
    *((kind, "cnn", Images(3, 8, 8), torch.randn(4, 3, 8, 8)) for kind in IMAGE_NETWORKS),
    *((kind, name, Tokens(10), TEXTS) for kind, name in TEXT_NETWORKS),
    (Recommender, "recommender", Pairs(5, 5), PAIRS),
]


def classifier(inputs, classes=3):
    return Spec(inputs, (Target("label", tuple(map(str, range(classes)))),))


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def shapes(network, x):
    """The output's shape after each top-level layer."""
    return {name: tuple((x := layer(x)).shape[1:]) for name, layer in network.named_children()}


def test_cnn_has_the_tutorials_sizes():
    network = CNN(classifier(Images(3, 32, 32), 10), Architecture("cnn", 32, 3, norm="batch"))
    seen = shapes(network, torch.zeros(2, 3, 32, 32))
    assert [seen[f"block{n}"] for n in (1, 2, 3)] == [(32, 16, 16), (64, 8, 8), (128, 4, 4)]
    assert (seen["hidden_linear"], seen["output_linear"]) == ((512,), (10,))
    assert parameters(network) == 1_147_914


def test_deep_cnn_has_the_tutorials_sizes():
    design = Architecture("deep_cnn", 64, 3, norm="batch", dropout=0.5)
    with torch.device("meta"):
        network = DeepCNN(classifier(Images(3, 224, 224), 2), design)
        seen = shapes(network, torch.zeros(8, 3, 224, 224))
    assert seen["block3"] == (256, 28, 28)
    assert (seen["hidden_linear"], seen["output_linear"]) == ((128,), (2,))
    assert parameters(network) == 1_180_354


def test_resnet_has_the_tutorials_block():
    network = ResNet(classifier(Images(3, 64, 64)), Architecture("resnet", 64, 2, norm="batch"))
    seen = shapes(network, torch.zeros(2, 3, 64, 64))
    assert (seen["block1"], seen["block2"]) == ((64, 32, 32), (128, 16, 16))
    assert parameters(network.block2) == 230_144
    assert parameters(network.block1.shortcut) == 0


def test_inception_has_the_tutorials_sizes():
    network = Inception(classifier(Images(3, 32, 32), 10), Architecture("inception", 64, 1))
    assert shapes(network, torch.zeros(2, 3, 32, 32))["block1"] == (128, 32, 32)
    assert parameters(network) == 7_946


def test_lstm_has_the_tutorials_sizes():
    network = LSTM(classifier(Tokens(10_000), 5), Architecture("lstm", 256, 2, embedding=128))
    assert network(torch.randint(10_000, (2, 50))).shape == (2, 5)
    assert parameters(network) == 3_650_053


def test_recommender_has_the_tutorials_sizes():
    spec = Spec(Pairs(10_000, 5_000), (Target("rating"),))
    network = Recommender(spec, Architecture("recommender", (128, 64), embedding=64))
    assert parameters(network) == 999_834


@pytest.mark.parametrize(("kind", "name", "inputs", "batch"), EVERY_NETWORK)
def test_each_activation_is_the_chosen_one_and_is_used_once(kind, name, inputs, batch):
    network = kind(classifier(inputs), Architecture(name, 4, 2, "silu", dropout=0.1))
    activations = [layer for layer in network.modules() if isinstance(layer, nn.SiLU)]
    calls = []
    for layer in activations:
        layer.register_forward_hook(lambda layer, *_: calls.append(layer))
    network(batch).sum().backward()
    assert len(calls) == len(set(calls)) == len(activations) >= 2
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert [name for name, _ in network.named_children()][-1] == "output_linear"


@pytest.mark.parametrize(("kind", "name", "inputs", "batch"), EVERY_NETWORK)
def test_export_takes_a_batch_of_one(kind, name, inputs, batch):
    network = kind(classifier(inputs), Architecture(name, 4, 1, norm="batch")).eval()
    exported = torch.export.export(network, (batch,), dynamic_shapes=[{0: Dim.DYNAMIC}]).module()
    assert exported(batch[:1]).shape == (1, 3)
    assert_close(exported(batch[:1]), network(batch)[:1])


@pytest.mark.parametrize("kind", IMAGE_NETWORKS)
def test_every_norm_and_pool_trains_on_one_odd_sized_image(kind):
    image, outputs = torch.randn(1, 1, 9, 9), []
    for norm, pool in itertools.product(get_args(Norm), get_args(Pool)):
        torch.manual_seed(0)
        design = Architecture("cnn", 16, 2, norm=norm, pool=pool)
        outputs.append(kind(classifier(Images(1, 9, 9)), design)(image))
    outputs = torch.cat(outputs)
    assert outputs.isfinite().all()
    # On one image batch norm is instance norm. Every other choice makes another network.
    assert len(outputs.round(decimals=4).unique(dim=0)) >= 12


@pytest.mark.parametrize("kind", IMAGE_NETWORKS)
def test_more_blocks_than_the_image_allows_are_refused(kind):
    with pytest.raises(UserError, match=r"8x8 pixels allow . blocks, not 4"):
        kind(classifier(Images(1, 8, 8)), Architecture("cnn", 4, 4))


@pytest.mark.parametrize("pool", get_args(Pool))
@pytest.mark.parametrize(("kind", "name"), TEXT_NETWORKS)
def test_padding_and_neighbours_never_change_a_prediction(kind, name, pool):
    design = Architecture(name, 6, 2, pool=pool, norm="batch")
    network = kind(classifier(Tokens(10)), design).eval()
    alone = [network(text[None, : max(1, text.count_nonzero())]) for text in TEXTS]
    assert_close(network(F.pad(TEXTS, (0, 7))), torch.cat(alone))


@pytest.mark.parametrize("name", ["rnn", "lstm", "gru"])
def test_both_directions_match_pytorch_on_packed_sequences(name):
    block = RecurrentBlock(
        getattr(torch.nn, name.upper()), 3, 4, Architecture(name, activation="identity")
    )
    reference = type(block.forwards)(3, 4, batch_first=True, bidirectional=True)
    backwards = {f"{key}_reverse": value for key, value in block.backwards.state_dict().items()}
    reference.load_state_dict(block.forwards.state_dict() | backwards)
    x, lengths = torch.randn(3, 5, 3), torch.tensor([5, 3, 1])
    packed, _ = reference(pack_padded_sequence(x, lengths, batch_first=True))
    present = torch.arange(5) < lengths[:, None]
    assert_close(block(x, present)[present], pad_packed_sequence(packed, True)[0][present])


def test_one_direction_has_half_the_features():
    design = replace(Architecture("gru", 6), bidirectional=False)
    network = GRU(classifier(Tokens(10)), design)
    assert network.output_linear.in_features == 6
    assert network(TEXTS).shape == (4, 3)


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_onnx_keeps_the_length_of_a_text_dynamic(name, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    # An earlier export in this process leaves behind a cached kernel that unrolls the steps.
    getattr(torch.ops.aten, name).input._dispatch_cache.clear()
    network = {"lstm": LSTM, "gru": GRU}[name](classifier(Tokens(10)), Architecture(name, 4)).eval()
    axes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}]
    program = torch.onnx.export(network, (TEXTS,), dynamic_shapes=axes, verbose=False)
    longer = TEXTS[:1].repeat(1, 2)
    assert_close(program(longer)[0], network(longer))


@pytest.mark.parametrize("p", [0.1, 0.3, 0.9])
def test_quick_dropout_drops_its_share_in_every_position_and_keeps_the_mean(p):
    torch.manual_seed(0)
    layer, x = QuickDropout(p), torch.ones(50_001, 4)
    dropped = layer(x)
    assert_close((dropped == 0).float().mean(dim=0), torch.full((4,), p), atol=0.01, rtol=0)
    assert dropped.max() == pytest.approx(1 / (1 - p), rel=1e-3)
    assert layer(torch.ones(3, 7)).shape == (3, 7)
    assert torch.equal(layer.eval()(x), x)
