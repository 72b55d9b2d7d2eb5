"""Every model goes through the same commands: train, predict, inspect and export."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import nnfit
from nnfit.cli import run
from nnfit.data import synthetic

DENSE = ("linear", "mlp", "residual", "branched")
CASES = [
    *(("table", f"model={model}") for model in (*DENSE, "embedded")),
    ("table", "model=multitask data.target=[y,grade]"),
    ("table", "model=mlp optimizer=lm activation=gelu"),
    ("table", "model=mlp trainer.precision=64 activation=leaky_relu"),
    ("images", "model=cnn model.pool=adaptive model.norm=group"),
    ("images", "model=deep_cnn"),
    ("images", "model=resnet model.norm=instance"),
    ("images", "model=inception model.pool=average"),
    ("images", "model=mlp"),
    ("text", "model=cnn model.replicas=2"),
    ("text", "model=rnn"),
    ("text", "model=lstm"),
    ("text", "model=gru model.bidirectional=false model.depth=2"),
    ("ratings", "model=recommender"),
]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(120, 2)), columns=["a", "b"])
    table["site"] = random.choice(["north", "south", "west"], 120)
    table["y"] = 50 + 9 * table.a + 5 * (table.site == "west") + random.normal(0, 3, 120)
    table["grade"] = np.where(table.b + random.normal(size=120) > 0, "good", "poor")
    table.loc[::7, "a"] = table.loc[::9, "site"] = None
    (folder / "images").mkdir()
    synthetic.draw_shapes(folder / "images", per_class=12, side=9)
    synthetic.write_messages(folder / "text.csv", rows=90)
    synthetic.write_ratings(folder / "ratings.csv", users=12, items=20, rows=180)
    # A third of each kind is for testing, since rows that were trained on are not scored.
    for image in sorted((folder / "images").glob("*/*.png"))[::3]:
        (place := folder / "test_images" / image.parent.name).mkdir(parents=True, exist_ok=True)
        image.rename(place / image.name)
    tables = {name: pd.read_csv(folder / f"{name}.csv") for name in ("text", "ratings")}
    for name, rows in (tables | {"table": table}).items():
        rows = rows.drop_duplicates()
        rows[::3].to_csv(folder / f"test_{name}.csv", index=False)
        rows.drop(rows.index[::3]).to_csv(folder / f"{name}.csv", index=False)
    return {path.stem: path for path in folder.iterdir()}


def predict(folder, rows, *more):
    output = folder / "predicted.csv"
    assert run(["predict", f"run={folder}", f"input={rows}", f"output={output}", *more]) == 0
    return pd.read_csv(output)


def exported(folder, kind):
    path = folder / f"exported.{kind}"
    assert run(["export", f"run={folder}", f"format={kind}", f"output={path}"]) == 0
    if kind == "pt2":
        program = torch.export.load(path).module()
        return lambda x: program(x).numpy()
    session = onnxruntime.InferenceSession(path)
    return lambda x: session.run(None, {"input": x.numpy()})[0]


@pytest.mark.parametrize(("data", "options"), CASES)
def test_a_model_trains_reloads_predicts_and_exports(train, paths, capfd, data, options):
    target = ["data.target=y"] if data == "table" and "target" not in options else []
    test = paths[f"test_{data}"]
    common = f"data={data}", f"data.path={paths[data]}", f"data.test_path={test}"
    small = "trainer.max_epochs=2", "model.width=6", "validation=holdout"
    trained = train(*common, *target, *small, *options.split())
    predicted = predict(trained.folder, test)
    fitted = nnfit.load(trained.folder)
    targets = fitted.model.spec.targets

    # The reloaded model scores what the run reported.
    scores = trained.metrics["test"] if len(targets) == 1 else trained.metrics["test"]["y"]
    first = predicted["prediction" if len(targets) == 1 else "prediction_y"]
    if data == "images":
        assert (predicted.path.str.split("/").str[-2] == first).mean() == scores["accuracy"]
    elif data == "text":
        assert (predicted.label == first).mean() == scores["accuracy"]
    else:
        assert ((predicted[targets[0].name] - first) ** 2).mean() == pytest.approx(scores["mse"])

    numbers = predicted.filter(regex="^(p_|prediction)").select_dtypes("number").to_numpy()
    spreads = [1 if t.classes else predicted[t.name].std() for t in targets for _ in range(t.width)]
    x = fitted.model.encoder.encode(next(fitted.model.encoder.read(test)))
    lone = x[:1, : x[0].count_nonzero()] if data == "text" else x[:1]
    models = {kind: exported(trained.folder, kind) for kind in ("pt2", "onnx")}
    for name, model in (models | {"python": lambda x: fitted.model(x).numpy()}).items():
        for batch in (x, lone):
            errors = (model(batch) - numbers[: len(batch)]) / spreads
            assert errors.shape == (len(batch), len(spreads))
            assert np.abs(errors).max() < 1e-5, name
        if data == "text":
            assert np.abs(model(x[:1, :1]) - fitted.model(x[:1, :1]).numpy()).max() < 1e-5, name

    assert run(["inspect", f"run={trained.folder}"]) == 0
    count = trained.metrics["parameters"] // len(fitted.model.parts)
    assert f"{count:,} parameters, {count:,} trainable" in capfd.readouterr().out


@pytest.mark.parametrize("data", ["images", "text", "ratings"])
def test_each_synthetic_experiment_learns(train, data):
    trained = train(f"experiment=synthetic_{data}", *["trainer.max_epochs=8"] * (data == "images"))
    assert "synthetic" in (trained.folder / "report.html").read_text()
    metrics = trained.metrics
    if data == "ratings":
        assert metrics["val"]["rmse"] < 0.8 * metrics["baseline"]["val"]["rmse"]
    else:
        assert metrics["val"]["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("data", "model", "fitting"),
    [
        ("images", "lstm", "cnn, deep_cnn, resnet, inception, linear"),
        ("text", "mlp", "cnn, rnn, lstm, gru"),
        ("ratings", "cnn", "recommender"),
        ("thermometer", "recommender", "linear, mlp"),
    ],
)
def test_a_model_for_other_data_is_refused_with_those_that_fit(train, data, model, fitting):
    assert f"Choose from: {fitting}" in train(f"data={data}", f"model={model}", code=2).err


def test_a_sweep_ranks_text_models(train, paths):
    options = "data=text", f"data.path={paths['text']}", "trainer.max_epochs=1"
    folder = train("-m", *options, "model=cnn,gru", "model.replicas=1").folder
    assert sorted(pd.read_csv(folder / "leaderboard.csv").model) == ["cnn", "gru"]
    assert run(["report", f"run={folder / '1'}"]) == 0
    assert (folder / "1" / "report.html").exists()


def test_top_lists_each_users_best_unrated_items(train, paths, tmp_path):
    options = "data=ratings", f"data.path={paths['ratings']}", "validation=none"
    folder = train(*options, "trainer.max_epochs=3").folder
    (users := tmp_path / "users.csv").write_text("user\nu3\nstranger\nu3\n")
    listed = predict(folder, users, "top=4")
    assert listed.user.tolist() == ["u3"] * 4 + ["stranger"] * 4
    assert listed["rank"].tolist() == [1, 2, 3, 4] * 2
    assert listed.out_of_range.tolist() == [False] * 4 + [True] * 4

    ratings = pd.read_csv(paths["ratings"])
    unrated = sorted(set(ratings.item) - set(ratings.item[ratings.user == "u3"]))
    scored = nnfit.load(folder).predict(pd.DataFrame({"user": "u3", "item": unrated}))
    assert listed.item[:4].tolist() == scored.nlargest(4, "prediction").item.tolist()
    assert (predict(folder, users, "top=999").user == "u3").sum() == len(unrated)

    users.write_text("u3\nu5\n")  # with no header, the first line is a user too
    assert predict(folder, users, "top=1").user.tolist() == ["u3", "u5"]
    assert predict(folder, paths["ratings"], "top=1").user.tolist() == list(ratings.user.unique())


@pytest.mark.parametrize("design", ["model.replicas=2", "model.width=[8,4] model.norm=batch"])
def test_top_agrees_with_predicting_every_pair(train, paths, design):
    options = "data=ratings", f"data.path={paths['ratings']}", "validation=none"
    folder = train(*options, "trainer.max_epochs=3", *design.split()).folder
    listed = predict(folder, paths["ratings"], "top=999")
    ratings = pd.read_csv(paths["ratings"])
    assert listed.merge(ratings, on=["user", "item"]).empty
    pairs = ratings.user.nunique() * ratings.item.nunique()
    assert len(listed) == pairs - len(ratings.drop_duplicates(["user", "item"]))
    assert listed.groupby("user").prediction.diff().max() < 1e-6
