"""Tiny backbones with random weights, built by their own libraries. `make test-pretrained` runs
these tests where the extra is installed."""

import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from nnfit.networks.backbones import library

collect_ignore_glob = [] if find_spec("timm") else ["test_*.py"]

TRAINED = {"input_size": [3, 32, 32], "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}
TRAINED |= {"interpolation": "bicubic", "crop_pct": 0.8, "crop_mode": "center"}
TIMM = {
    "vit": (
        "vit_tiny_patch16_224",
        {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2},
    ),
    "resnet": ("test_resnet", {"channels": [8, 8, 8, 8]}),
}
WORDS = {"pets": ["cat", "dog", "fur", "paw"], "food": ["pie", "jam", "bun", "tea"]}
FILLERS = ["a", "the", "of", "is"]


def save_timm(folder, kind, seed=0):
    name, arguments = TIMM[kind]
    torch.manual_seed(seed)
    model = library("timm").create_model(name, **arguments)
    trained = TRAINED | {key: model.pretrained_cfg[key] for key in ("classifier", "num_classes")}
    trained["fixed_input_size"] = kind == "vit"
    folder.mkdir(exist_ok=True)
    config = {"architecture": name, "model_args": arguments, "pretrained_cfg": trained}
    (folder / "config.json").write_text(json.dumps(config))
    library("safetensors.torch").save_file(model.state_dict(), folder / "model.safetensors")
    return folder


def save_transformer(folder, kind):
    transformers, tokenizers = library("transformers"), library("tokenizers")
    marks = ["<s>", "<pad>"] if kind == "roberta" else ["<pad>", "<s>"]
    tokens = [*marks, "<unk>", *FILLERS, *WORDS["pets"], *WORDS["food"]]
    splitter = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({token: n for n, token in enumerate(tokens)}, "<unk>")
    )
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    splitter.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", marks.index("<s>"))]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=splitter, pad_token="<pad>", unk_token="<unk>", cls_token="<s>"
    ).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "max_position_embeddings": 34}
    if kind == "t5":
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokens), pad_token_id=marks.index("<pad>"), **sizes
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    root = tmp_path_factory.mktemp("backbones")
    made = {kind: save_timm(root / kind, kind) for kind in TIMM}
    return made | {kind: save_transformer(root / kind, kind) for kind in ("bert", "roberta", "t5")}


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Reddish and bluish noise, in train/ and test/, and a table with each one's redness."""
    root, random, listed = tmp_path_factory.mktemp("photos"), np.random.default_rng(0), []
    for split, count in (("train", 12), ("test", 4)):
        for label, channel in (("red", 0), ("blue", 2)):
            (root / split / label).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 120, (30 + number, 44, 3), np.uint8)
                pixels[:, :, channel] += random.integers(60, 130, dtype=np.uint8)
                Image.fromarray(pixels).save(root / (name := f"{split}/{label}/{number}.png"))
                listed.append((name, pixels[:, :, 0].mean()))
    pd.DataFrame(listed, columns=["file", "redness"]).to_csv(root / "listed.csv", index=False)
    return root


@pytest.fixture(scope="session")
def texts(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("texts"), np.random.default_rng(0)
    for name, count in (("train", 80), ("test", 10)):
        rows = [
            (" ".join([*random.choice(words, 4), *random.choice(FILLERS, 1 + number % 5)]), label)
            for label, words in WORDS.items()
            for number in range(count)
        ]
        pd.DataFrame(rows, columns=["text", "label"]).to_csv(root / f"{name}.csv", index=False)
    return root


@pytest.fixture
def on(backbones, photos, texts):
    """The arguments that train on the data that suits a backbone."""

    def arguments(kind):
        data = ["data=images", f"data.path={photos}"]
        if kind not in TIMM:
            data = ["data=text", f"data.path={texts}/train.csv", f"data.test_path={texts}/test.csv"]
        return [*data, "model=pretrained", f"model.backbone={backbones[kind]}"]

    return arguments


@pytest.fixture(scope="session")
def new_timm():
    return save_timm


@pytest.fixture(autouse=True)
def _empty_feature_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("nnfit.pipeline.backbones.cache_folder", lambda: tmp_path / "cache")
