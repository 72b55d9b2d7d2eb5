import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import nnfit
from nnfit.cli import run
from nnfit.data import synthetic

STILL = "optimizer.lr=1e-12", "trainer.max_epochs=1"  # leaves a network as it started


def weights(trained):
    return nnfit.load(trained.folder).model.parts[0].weights


def assert_same_predictions(first, second, frame):
    before, after = (nnfit.load(each.folder).predict(frame) for each in (first, second))
    columns = before.filter(regex="^(p_|prediction)").select_dtypes("number").columns
    np.testing.assert_allclose(after[columns], before[columns], rtol=1e-5)


def table(rows, seed, sites, shift=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(shift + random.normal(size=(rows, 2)), columns=["a", "b"])
    frame["site"] = random.choice(sites, rows, p=[0.6, 0.3, 0.1])
    frame["y"] = frame.a - 2 * frame.b + (frame.site == "north") + random.normal(size=rows)
    return frame


@pytest.fixture
def on_table(train):
    def command(frame, *options, code=0):
        frame.to_csv("table.csv", index=False)
        data = "data=table", "data.path=table.csv", "data.target=y", "validation=none"
        return train(*data, *options, code=code)

    return command


def test_new_images_keep_frozen_layers_and_scaling_and_get_a_new_head(train, capfd):
    Path("old").mkdir()
    synthetic.draw_shapes(Path("old"), per_class=8, side=12)
    shutil.copytree("old", "new", ignore=shutil.ignore_patterns("ring"))
    for path in Path("new").rglob("*.png"):
        Image.open(path).convert("L").resize((30, 30)).point(lambda level: level // 2).save(path)
    options = "data=images", "trainer.max_epochs=2"
    first = train(*options, "data.path=old", "model=resnet", "model.width=4")
    options += "data.path=new", f"model.start_from={first.folder}"
    second = train(*options, "model.freeze=[stem*,block1]")

    before, after = (nnfit.load(each.folder).model for each in (first, second))
    assert after.spec.inputs == before.spec.inputs
    assert torch.equal(after.scaler.mean, before.scaler.mean)
    assert torch.equal(after.scaler.std, before.scaler.std)
    assert weights(second)["output_linear.weight"].shape == (2, 8)
    for name, weight in weights(first).items():
        assert torch.equal(weight, weights(second)[name]) == name.startswith(("stem", "block1"))

    assert run(["inspect", f"run={second.folder}"]) == 0
    total, frozen = second.metrics["parameters"], (27 * 4 + 4 + 8) + 2 * (36 * 4 + 8)
    assert f"{total:,} parameters, {total - frozen:,} trainable" in capfd.readouterr().out
    assert "Take it out of model.freeze" in train(*options, "model.freeze=output*", code=2).err

    options = "data=images", "trainer.max_epochs=1"
    grey = train(*options, "data.path=new", "model=linear")
    coloured = train(*options, "data.path=old", f"model.start_from={grey.folder}")
    assert nnfit.load(coloured.folder).model.spec.inputs.channels == 1


def test_words_keep_their_embeddings(train):
    synthetic.write_messages(Path("old.csv"), rows=80)
    old = pd.read_csv("old.csv")
    old[:40].assign(text="zebra zebra " + old.text[:40]).to_csv("new.csv", index=False)
    first = train("data=text", "data.path=old.csv", "model=gru", "trainer.max_epochs=2")
    second = train("data=text", "data.path=new.csv", f"model.start_from={first.folder}", *STILL)
    assert len(weights(second)["embedding.weight"]) == len(weights(first)["embedding.weight"]) + 1
    assert_same_predictions(first, second, pd.concat([old, pd.read_csv("new.csv")]))


def test_users_and_items_keep_their_embeddings_and_what_they_rated(train):
    synthetic.write_ratings(Path("old.csv"), users=15, items=15, rows=150)
    old = pd.read_csv("old.csv")
    new = old[:30:-2].replace({"u1": "newcomer", "i2": "novelty"})
    new.assign(rating=new.rating * 10).to_csv("new.csv", index=False)
    first = train("data=ratings", "data.path=old.csv", "trainer.max_epochs=5")
    second = train("data=ratings", "data.path=new.csv", f"model.start_from={first.folder}", *STILL)
    assert_same_predictions(first, second, pd.concat([old, new]))
    assert run(["predict", f"run={second.folder}", "input=old.csv", "output=top.csv", "top=9"]) == 0
    assert pd.read_csv("top.csv").merge(old, on=["user", "item"]).empty


@pytest.mark.parametrize("model", ["model=embedded", "optimizer=lm"])
def test_columns_and_levels_are_matched_by_name(on_table, model):
    old = table(60, 0, ["north", "south", "west"])
    first = on_table(old, model, "trainer.max_epochs=5", "model.replicas=1")
    new = table(50, 1, ["west", "east", "north"], shift=3)[["y", "site", "b", "a"]]
    new["extra"], new.loc[::6, "site"], new.loc[::5, "a"] = np.sin(np.arange(50)), None, None
    second = on_table(new, f"model.start_from={first.folder}", *STILL)
    assert_same_predictions(first, second, pd.concat([old, new]))
    # The rows that it trained on were recoded as `predict` encodes them.
    errors = nnfit.load(first.folder).predict(new).prediction - new.y
    assert second.metrics["train"]["mse"] == pytest.approx((errors**2).mean(), rel=1e-5)
    assert "unseen: east" in second.out and "left out: extra" in second.out

    third = on_table(new, f"model.start_from={first.folder}", "model.freeze=hidden*", *STILL[1:])
    for name in (name for name in weights(first) if name.endswith("linear.weight")):
        assert torch.equal(weights(first)[name], weights(third)[name]) == name.startswith("hidden")


def test_what_cannot_carry_over_is_refused(on_table, train):
    frame = table(40, 0, ["north", "south", "west"])
    first = on_table(frame, "model=mlp", "model.width=5", "trainer.max_epochs=1")
    start = f"model.start_from={first.folder}"
    refusals = {
        "model=residual": "contradicts model.start_from, whose network has model=mlp",
        "model.width=6": "whose network has model.width=5",
        "activation=sigmoid": "activation=sigmoid contradicts",
        "data.drop=b": "reads b as a number, but here it was taken as: left out by data.drop",
        "data.standardize=false": "needs data.standardize=true",
        "model.freeze=block9": "matches no layer. Choose from: hidden",
        "model.freeze=*": "leaves no layer to train",
    }
    for option, message in refusals.items():
        assert message in on_table(frame, start, option, code=2).err
    assert "needs the column a" in on_table(frame.drop(columns="a"), start, code=2).err
    assert "another kind of data" in train("data=text", start, code=2).err
    assert "does not exist" in train("model.start_from=nowhere", code=2).err
