"""A backbone gives the features that its own library would, and brings no code with it."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

from nnfit.config.composing import compose
from nnfit.data.pretrained.preparation import Cropping
from nnfit.errors import UserError
from nnfit.networks.backbones import PointwiseLinear, library, swap_padding
from nnfit.pipeline.plan import Planner


def planned(*arguments):
    return Planner().plan(compose([*arguments, "trainer.precision=32"])[0].config)


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_image_features_are_timms_own(on, backbones, kind):
    rows, timm = planned(*on(kind)).problem.dataset.rows, library("timm")
    model = timm.create_model(f"local-dir:{backbones[kind]}", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack([prepare(Image.open(path)) for path in rows.originals])
    assert_close(rows.inputs, model(images), atol=2e-3, rtol=0)


@given(st.integers(20, 90), st.integers(20, 90), st.sampled_from(["center", "squash"]))
def test_a_crop_is_timms_for_any_shape(width, height, mode):
    image = Image.fromarray(
        np.random.default_rng(0).integers(40, 200, (height, width, 3), np.uint8)
    )
    theirs = library("timm").data.create_transform(
        24, interpolation="bicubic", crop_pct=0.875, crop_mode=mode, normalize=False
    )(image)
    ours = Cropping(None, 3, 24, "bicubic", 0.875, mode).resize(image)
    assert np.abs(np.asarray(ours, int) - theirs.permute(1, 2, 0).numpy()).max() <= 2


@pytest.mark.parametrize("kind", ["bert", "roberta", "t5"])
def test_text_features_are_the_mean_of_a_lone_texts_states(on, backbones, kind):
    rows = planned(*on(kind), "model.finetune=0").problem.dataset.rows
    transformers = library("transformers")
    model = transformers.AutoModelForTextEncoding.from_pretrained(backbones[kind])
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbones[kind])
    for features, text in zip(rows.inputs[:7], rows.originals, strict=False):
        states = model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0]
        assert_close(features, states.mean(dim=0), atol=1e-5, rtol=0)


@given(st.lists(st.integers(0, 5), min_size=1), st.integers(0, 5))
def test_swapping_the_padding_twice_changes_nothing(ids, padding):
    swapped = swap_padding(ids := torch.tensor(ids), padding)
    assert (swapped == 0).equal(ids == padding)
    assert swap_padding(swapped, padding).equal(ids)


def test_a_pointwise_layer_is_a_linear_one():
    ours, theirs, x = PointwiseLinear(5, 3), torch.nn.Linear(5, 3), torch.randn(4, 2, 5)
    theirs.load_state_dict(ours.state_dict())
    for layer in (ours, theirs):
        layer(x.transpose(0, 1)).square().sum().backward()
    assert_close(ours(x), theirs(x))
    assert_close(ours.weight.grad, theirs.weight.grad)


def test_another_size_resamples_the_position_embeddings(on):
    usual, larger = (planned(*on("vit"), *size).problem.dataset for size in ([], ["data.size=48"]))
    assert larger.encoder.backbone.side == 48
    assert not larger.rows.inputs.allclose(usual.rows.inputs)


@pytest.mark.parametrize("kind", ["bert", "its_own"])
def test_code_that_comes_with_a_model_never_runs(on, backbones, tmp_path, kind):
    folder = shutil.copytree(backbones["bert"], tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = dict.fromkeys(["AutoConfig", "AutoModel"], "own.Own")
    for name, changes in {
        "config.json": {"model_type": kind, "auto_map": classes, "_attn_implementation": "a/b"},
        "tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["own.Own", None]}},
    }.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    arguments = [*on("bert")[:-1], f"model.backbone={folder}"]
    if kind == "bert":
        assert planned(*arguments).engine == "standard"
    else:
        with pytest.raises(UserError, match="runs no code that comes with a model"):
            planned(*arguments)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("kind", "spoil", "message"),
    [
        ("vit", lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "are pickles"),
        ("vit", lambda f: (f / "model.safetensors").write_text("cut"), "could not be loaded"),
        ("vit", lambda f: (f / "config.json").write_text("{"), "could not be loaded"),
        ("vit", lambda f: (f / "config.json").unlink(), "has no config.json"),
        ("vit", lambda f: (f / "config.json").write_text("{}"), "is no timm model"),
        ("vit", shutil.rmtree, "neither a folder nor a name"),
        ("bert", lambda f: [path.unlink() for path in f.glob("token*")], "has no tokenizer files"),
        (
            "bert",
            lambda f: shutil.copy(f.parent / "vit/model.safetensors", f),
            "weights of .* lack",
        ),
        ("bert", lambda f: shutil.copy(f.parent / "vit/config.json", f), "is for images"),
    ],
)
def test_a_folder_that_cannot_serve_is_refused(on, backbones, tmp_path, kind, spoil, message):
    for name in ("vit", "bert"):
        shutil.copytree(backbones[name], tmp_path / name)
    spoil(tmp_path / kind)
    with pytest.raises(UserError, match=message):
        planned(*on(kind)[:-1], f"model.backbone={tmp_path / kind}")


def test_a_failed_download_says_what_to_do(on, train, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("No route to host")

    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    failed = train(*on("vit")[:-1], "model.backbone=resnet18", code=2)
    assert "No route to host" in failed.err
    assert "hf download timm/resnet18.a1_in1k --local-dir FOLDER" in failed.err


@pytest.mark.parametrize(("kind", "width"), [("vit", 384), ("bert", 384)])
def test_the_real_defaults_load_by_name(on, kind, width):
    try:
        dataset = planned(*on(kind)[:-1], "model.finetune=0").problem.dataset
    except UserError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    features, labels = dataset.rows.inputs, dataset.rows.targets[:, 0]
    assert features.shape[1] == width
    nearest = torch.cdist(features, features).fill_diagonal_(torch.inf).argmin(dim=1)
    assert (labels[nearest] == labels).float().mean() > 0.9
