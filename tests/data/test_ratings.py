import pandas as pd
import pytest
import torch

from nnfit import config
from nnfit.data.ratings import loading as ratings
from nnfit.errors import UserError
from nnfit.evaluation.splits import split

ROWS = ["ann,7,1", "Ann,007,0", "李,7,1", "ann,9007199254740993,0", "李,007,1", "bo,x,0"]


@pytest.fixture
def load(tmp_path):
    def load(rows=ROWS, header="who,what,liked", **options):
        (tmp_path / "likes.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        path = str(tmp_path / "likes.csv")
        return ratings.load(config.Data(name="ratings", path=path, **options))

    return load


def test_identifiers_are_exact_text_and_ratings_are_numbers(load):
    dataset = load()
    assert dataset.encoder.users == ("ann", "Ann", "李", "bo")
    assert dataset.encoder.items == ("7", "007", "9007199254740993", "x")
    assert dataset.rows.inputs[:3].tolist() == [[1, 1], [2, 2], [3, 1]]
    assert not dataset.targets[0].classes


def test_open_roles_go_to_the_free_columns(load):
    assert load(user="what").columns == [
        ("who", "item"),
        ("what", "user"),
        ("liked", "target: number"),
    ]


def test_numeric_cells_match_their_text(load):
    frame = pd.DataFrame({"what": [7, None], "who": [" ann", "cy"]})
    assert load().encoder.encode(frame).tolist() == [[1, 1], [0, 0]]


def test_pairs_outside_the_fitted_rows_are_unknown_and_flagged(load):
    dataset = load()
    scaler = dataset.encoder.scaler().eval()
    scaler.fit(dataset.rows.inputs, torch.arange(5))
    pairs = dataset.encoder.encode(
        pd.DataFrame({"who": ["ann", "bo", "ann", "cy"], "what": ["007", "7", "x", "7"]})
    )
    assert scaler(pairs).tolist() == [[1, 2], [0, 1], [1, 0], [0, 1]]
    assert scaler.unfamiliar(pairs).tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": ["a,1"] * 6, "header": "who,liked"}, "three columns"),
        ({"user": "who", "item": "who"}, "two roles"),
        ({"target": ("liked", "what")}, "one column"),
        ({"task": "classification"}, "are numbers"),
        ({"rows": [*ROWS, "bo,7,great"]}, "great"),
    ],
)
def test_bad_input_is_explained(load, options, message):
    with pytest.raises(UserError, match=message):
        load(**options)


def test_too_many_identifiers_are_refused(load, monkeypatch):
    monkeypatch.setattr(ratings, "MOST_IDENTIFIERS", 3)
    with pytest.raises(UserError, match="who has 4 different identifiers"):
        load()


def test_the_latest_ratings_are_held_out(load):
    rows = [f"2024-01-{20 - day:02},u{day % 3},i{day % 4},{day % 5}" for day in range(20)]
    dataset = load(rows, "day,who,what,stars", time="day")
    assert dataset.encoder.fields.names == ("who", "what")
    assert split(dataset, config.Validation("holdout")).held_out.tolist() == [1, 0]


def test_an_index_has_no_role_and_names_say_which_column_has(load):
    dataset = load([f"{n},{row}" for n, row in enumerate(ROWS)], ",movieId,userId,y")
    assert (dataset.encoder.fields.names, dataset.targets[0].name) == (("userId", "movieId"), "y")
