"""A run with a backbone is a run like any other."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import nnfit
from nnfit.cli import run
from nnfit.data.pretrained.encoder import Extractor
from nnfit.engines.member import MemberFit
from nnfit.networks.backbones import library
from nnfit.runs.folder import read_record

STORED = Path(__file__).parents[1] / "stored"
TUNED = ["model.finetune=1", "model.backbone_rate=1", "optimizer.lr=0.02", "validation=holdout"]
TUNED += ["trainer.max_epochs=5", "trainer.precision=32"]
WAYS = {
    "frozen images": ("vit", []),
    "tuned images": ("resnet", TUNED),
    "frozen text": ("t5", ["model.finetune=0"]),
    "tuned text": ("roberta", TUNED),
    "frozen text with a longest length": ("bert", ["model.finetune=0"]),
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def weights(trained):
    return nnfit.load(trained.folder).model.parts[0].weights


@pytest.fixture
def extracted(monkeypatch):
    """Each file or text that goes through a frozen backbone."""
    seen, extract = [], Extractor.__call__
    monkeypatch.setattr(
        Extractor, "__call__", lambda s, rows: seen.extend(rows) or extract(s, rows)
    )
    return seen


@pytest.mark.parametrize("way", WAYS)
def test_a_run_predicts_evaluates_and_exports_from_its_folder_alone(
    train, on, backbones, photos, texts, tmp_path, capfd, way
):
    (kind, settings), source = WAYS[way], tmp_path / "source"
    shutil.copytree(backbones[kind], source)
    trained = train(*on(kind)[:-1], f"model.backbone={source}", *settings)
    assert trained.metrics["engine"] == ("stacked" if "frozen" in way else "standard")
    tested = trained.metrics["test"]
    assert tested["accuracy"] > 0.8
    assert "Try model=pretrained" not in trained.out
    shutil.rmtree(source)
    folder = trained.folder.rename(tmp_path / "moved")
    rows = photos / "test" if "images" in way else texts / "test.csv"

    assert run(["evaluate", f"run={folder}", f"input={rows}", "output=check"]) == 0
    scores = json.loads(Path("check/metrics.json").read_text())["test"]
    assert scores["accuracy"] > 0.8
    if "images" in way:  # some of the texts copy training rows, which the run leaves out
        assert scores["log_loss"] == pytest.approx(tested["log_loss"], abs=1e-5)
    assert run(["inspect", f"run={folder}"]) == 0
    assert "output_linear" in capfd.readouterr().out

    assert run(["predict", f"run={folder}", f"input={rows}", "output=p.csv"]) == 0
    assert run(["export", f"run={folder}", "output=m.onnx"]) == 0
    predicted, encoder = pd.read_csv("p.csv"), nnfit.load(folder).model.encoder
    x = encoder.preparation(encoder.originals(predicted))[torch.arange(len(predicted))]
    session = library("onnxruntime").InferenceSession("m.onnx")
    [exported] = session.run(None, {"input": x.numpy()})
    np.testing.assert_allclose(exported, predicted.filter(like="p_"), atol=1e-4)
    for path in (Path("m.onnx"), folder / "model.pt"):
        assert str(tmp_path).encode() not in path.read_bytes()


@pytest.mark.parametrize("name", ["images-0", "images-1", "text-0", "text-1"])
def test_a_stored_run_predicts_as_it_did(tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(STORED / "format2-pretrained", tmp_path / "stored"))
    rows = "shapes" if "images" in name else "text.csv"
    assert run(["predict", f"run={name}", f"input={rows}", "output=now.csv"]) == 0
    now, then = (pd.read_csv(path) for path in ("now.csv", f"{name}.expected.csv"))
    pd.testing.assert_frame_equal(now, then, rtol=0, atol=1e-6)
    assert run(["report", f"run={name}"]) == 0


def test_features_are_computed_once_for_each_content(train, on, photos, tmp_path, extracted):
    arguments = [*on("vit")[2:], "data=images", f"data.path={shutil.copytree(photos, 'own')}"]
    first = train(*arguments)
    assert len(extracted) == 32
    extracted.clear()
    assert_close(weights(train(*arguments)), weights(first), atol=0, rtol=0)
    assert extracted == []

    Path("own/train/red/0.png").rename("own/train/red/renamed.png")
    library("PIL.Image").new("RGB", (9, 9), "red").save("own/train/red/1.png")
    assert "23 of the 24 rows were already computed" in train(*arguments).out
    assert [Path(name).name for name in extracted] == ["1.png"]

    for shard in (tmp_path / "cache").rglob("*.pt"):
        shard.write_bytes(shard.read_bytes()[:-100])
    train(*arguments)
    assert len(extracted) == 1 + 32


def test_other_weights_under_one_name_have_other_features(train, on, new_timm, tmp_path, extracted):
    for seed in (1, 2):
        train(*on("vit")[:-1], f"model.backbone={new_timm(tmp_path / 'model', 'vit', seed)}")
    assert len(extracted) == 2 * 32


def test_a_sweep_of_heads_stacks_and_shares_one_copy_of_the_backbone(train, on, extracted):
    sweep = train("-m", *on("vit"), "model.width=null,8", "seed=0,1", "hydra.launcher.workers=1")
    assert len(extracted) == 32
    assert [sweep.job(n)["parameters"] for n in (0, 2)] == [16 * 2 + 2, 16 * 8 + 8 + 8 * 2 + 2]
    assert len({path.stat().st_ino for path in sweep.folder.rglob("*.safetensors")}) == 1
    assert sweep.job(1)["val"] == pytest.approx(train(*on("vit"), "seed=1").metrics["val"])


def test_the_baseline_is_that_of_a_run_from_scratch(train, on):
    arguments = ["validation=holdout", "trainer.max_epochs=1", "validation.refit=false"]
    arguments += ["validation.share=0.25"]
    pretrained, scratch = (train(*on("vit")[:stop], *arguments) for stop in (None, 2))
    assert pretrained.metrics["baseline"] == scratch.metrics["baseline"]


@pytest.mark.parametrize(
    ("setting", "moved", "kept"),
    [
        ("model.finetune=2", "encoder.layer.0.", "embeddings."),
        ("seed=0", "encoder.layer.1.", "encoder.layer.0."),
        ("model.finetune=all", "embeddings.word", None),
    ],
)
def test_only_the_chosen_layers_learn_and_at_a_lower_rate(
    train, on, backbones, setting, moved, kept
):
    steps = ["trainer.max_epochs=2", "data.batch_size=1000", "schedule=constant", "validation=none"]
    trained = train(*on("bert"), setting, *steps, "optimizer.lr=0.01", "model.backbone_rate=0.05")
    before = library("safetensors.torch").load_file(backbones["bert"] / "model.safetensors")
    after = {name.removeprefix("backbone.model."): w for name, w in weights(trained).items()}

    def change(start):
        return max((after[n] - before[n]).abs().max() for n in before if n.startswith(start))

    # The head starts at zero, so only Adam's second step reaches the backbone.
    assert 0.5 * 0.0005 < change(moved) < 0.0005
    assert after["head.output_linear.weight"].abs().max() == pytest.approx(0.02, rel=0.1)
    assert kept is None or change(kept) == 0
    assert any("dense" in name for name in read_record(trained.folder).history.curves)


def test_frozen_norm_statistics_stay(train, on, backbones):
    after = weights(train(*on("resnet"), *TUNED))
    assert not after["backbone.model.bn1.running_mean"].any()
    assert after["backbone.model.layer4.0.bn1.running_mean"].any()


def test_a_tuned_run_resumes_exactly(train, on, monkeypatch):
    arguments = [*on("bert"), *TUNED, "validation.refit=false"]
    whole = train(*arguments)
    with monkeypatch.context() as patch:

        def is_interrupted(fit):
            fit.session.interrupted = fit.session.interrupted or fit.step == 13
            return fit.session.interrupted

        patch.setattr(MemberFit, "is_interrupted", is_interrupted)
        cut = train(*arguments, code=130)
    assert run(["train", f"resume={cut.folder}"]) == 0
    assert_close(weights(cut), weights(whole), atol=0, rtol=0)


@pytest.mark.parametrize("way", ["frozen images", "tuned text"])
def test_a_run_starts_from_another_and_scores_none_of_its_rows(train, on, way):
    kind, settings = WAYS[way]
    first = train(*on(kind), *settings, "validation=none")
    again = [*on(kind)[:-2], f"model.start_from={first.folder}", "trainer.max_epochs=1"]
    second = train(*again, "optimizer.lr=1e-9")
    assert "val" not in second.metrics
    assert_close(weights(second), weights(first))
    assert second.metrics["start"]["test"] == pytest.approx(first.metrics["test"], abs=1e-5)
    other_way = f"model.finetune={int('frozen' in way)}"
    assert "its head fits no other" in train(*again, other_way, code=2).err


def test_a_quantity_is_learned_from_a_table_of_files(train, on, photos):
    trained = train(*on("vit")[2:], "data=images", f"data.path={photos / 'listed.csv'}")
    assert trained.metrics["val"]["r2"] > 0.8
    predicted = nnfit.load(trained.folder).predict(
        pd.DataFrame({"file": [photos / "test/red/0.png"]})
    )
    assert predicted.lower[0] < predicted.prediction[0] < predicted.upper[0]


def test_a_head_gives_a_rare_class_its_true_share(train, on):
    labels = ["rare" if row % 20 == 0 else "usual" for row in range(200)]
    words = np.random.default_rng(0).choice(["cat", "dog", "pie", "jam", "the"], (200, 12))
    (frame := pd.DataFrame({"text": map(" ".join, words), "label": labels})).to_csv(
        "a.csv", index=False
    )
    arguments = ["data=text", "data.path=a.csv", "model.finetune=0", "validation=none"]
    predicted = nnfit.load(train(*on("bert")[-2:], *arguments).folder).predict(frame)
    assert predicted.p_rare.mean() == pytest.approx(0.05, abs=0.02)


def test_long_and_empty_texts_are_reported(train, on, capfd):
    trained = train(*on("bert"), *TUNED)
    pd.DataFrame({"text": ["cat " * 50, "???", "cat"]}).to_csv("new.csv", index=False)
    assert run(["predict", f"run={trained.folder}", "input=new.csv", "output=p.csv"]) == 0
    assert "only the first 32 tokens of 1 texts" in "".join(capfd.readouterr())
    assert pd.read_csv("p.csv").out_of_range.tolist() == [False, True, False]


def test_a_run_without_its_backbone_says_so(train, on, photos, capfd):
    trained = train(*on("vit"))
    (trained.folder / "model.backbone" / "model.safetensors").unlink()
    assert run(["predict", f"run={trained.folder}", f"input={photos}", "output=p.csv"]) == 2
    assert "model.backbone is missing or damaged" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.init=xavier"], "keeps its pretrained weights"),
        (["optimizer=lbfgs"], "keeps its pretrained weights"),
        (["model.finetune=0", "model.backbone_rate=0.1"], "has no use"),
    ],
)
def test_settings_that_cannot_work_are_refused(train, on, settings, message):
    assert message in train(*on("bert"), *settings, code=2).err


@needs_gpu
@pytest.mark.parametrize("way", WAYS)
def test_a_backbone_runs_on_the_gpu(train, on, way):
    kind, settings = WAYS[way]
    assert train(*on(kind), *settings, "accelerator=gpu").metrics["test"]["accuracy"] > 0.8
