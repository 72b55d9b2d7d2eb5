import msgspec
import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.testing import assert_close

from nnfit import config
from nnfit.data.images import loading as images
from nnfit.data.images.source import for_images
from nnfit.data.ratings import loading as ratings
from nnfit.data.recipes import usual_loss
from nnfit.data.sources import Wishes, source_of
from nnfit.data.text import loading as text
from nnfit.networks.convolutional import CNN, DeepCNN, Inception, ResNet
from nnfit.networks.recommender import Recommender
from nnfit.networks.sequence import TextCNN
from nnfit.spec import Images, Spec, Target


def preset(model, spec, rows):
    return for_images(model, spec.inputs, rows, usual_loss(spec))


def fit(kind, dataset, rows, epochs):
    """The default network and optimizer in a plain loop, with the scaler in front."""
    torch.manual_seed(0)
    (recipe,) = source_of(dataset.encoder).recipes(dataset, Wishes())
    scaler = dataset.encoder.scaler()
    scaler.fit(dataset.rows.inputs, rows)
    model = torch.nn.Sequential(scaler, kind(dataset.spec, recipe.architecture))
    settings = recipe.optimizer
    adam = torch.optim.Adam if settings.name == "adam" else torch.optim.AdamW
    optimizer = adam(model.parameters(), settings.lr, weight_decay=settings.weight_decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        for batch in rows[torch.randperm(len(rows))].split(recipe.batch_size):
            optimizer.zero_grad()
            loss(dataset, model, batch).backward()
            optimizer.step()
        schedule.step()
    return model.eval()


def loss(dataset, model, rows):
    outputs, targets = model(dataset.rows.inputs[rows]), dataset.rows.targets
    if dataset.targets[0].classes:
        return F.cross_entropy(outputs, targets[rows, 0].long())
    return F.mse_loss(outputs, ((targets[rows] - targets.mean()) / targets.std()).float())


@pytest.mark.parametrize(
    ("source", "kind", "epochs"),
    [(images, DeepCNN, 10), (text, TextCNN, 2), (ratings, Recommender, 25)],
)
def test_the_default_learns_the_synthetic_set(source, kind, epochs):
    dataset = source.load(config.Data(name="synthetic"))
    assert "synthetic" in dataset.notes[0]
    rows = torch.arange(len(dataset.rows))
    model = fit(kind, dataset, rows[rows % 10 > 0], epochs)
    assert loss(dataset, model, rows[::10]) < 0.5  # guessing scores 1 or more


@pytest.mark.parametrize("source", [images, text, ratings])
def test_a_saved_encoder_gives_a_scaler_that_reloads_and_exports(source):
    dataset = source.load(config.Data(name="synthetic"))
    batch, scaler = dataset.rows.inputs[:20], dataset.encoder.scaler().eval()
    scaler.fit(batch, torch.arange(10))
    encoder = msgspec.json.decode(msgspec.json.encode(dataset.encoder), type=type(dataset.encoder))
    reloaded = encoder.scaler().eval()
    reloaded.load_state_dict(scaler.state_dict())
    exported = torch.export.export(reloaded, (batch,), dynamic_shapes=[{0: Dim.DYNAMIC}]).module()
    assert_close(exported(batch[-1:]), scaler(batch)[-1:])


@pytest.mark.parametrize("side", [8, 15, 28, 224, 1024])
@pytest.mark.parametrize(
    ("name", "kind"),
    [("cnn", CNN), ("deep_cnn", DeepCNN), ("resnet", ResNet), ("inception", Inception)],
)
def test_image_presets_fit_every_size(name, kind, side):
    spec = Spec(Images(3, side, side), (Target("class", ("a", "b")),))
    with torch.device("meta"):
        network = kind(spec, preset(name, spec, 100).architecture)
        assert network(torch.zeros(1, 3, side, side)).shape == (1, 2)
    assert sum(parameter.numel() for parameter in network.parameters()) < 20_000_000


def test_more_rows_take_fewer_epochs():
    spec = Spec(Images(3, 32, 32), (Target("class", ("a", "b")),))
    epochs = [preset("cnn", spec, rows).max_epochs for rows in (5, 5_000, 50_000, 5_000_000)]
    assert epochs == sorted(set(epochs), reverse=True)
    assert epochs[-1] >= 1
