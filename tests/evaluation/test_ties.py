"""The split follows from the data: tied rows stay on one side, and independent ones are left be."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nnfit.config.composing import compose
from nnfit.evaluation.copies import fingerprints
from nnfit.pipeline.plan import Planner


@pytest.fixture
def random():
    return np.random.default_rng(0)


def noise(random, rows, columns="abcy"):
    return pd.DataFrame(random.normal(size=(rows, len(columns))).round(3), columns=list(columns))


def crossing(split, labels):
    """The share of held-out rows whose label is also among their fold's training rows."""
    labels = torch.from_numpy(pd.factorize(np.asarray(labels))[0])
    crossed = [torch.isin(labels[fold.val], labels[fold.train]) for fold in split.folds]
    return float(torch.cat(crossed).float().mean())


@given(st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1), st.integers(0, 2))
def test_rows_share_a_fingerprint_exactly_when_they_are_equal_but_for_padding(rows, padding):
    padded = torch.tensor([row + [0] * (3 - len(row)) for row in rows])
    prints = fingerprints(padded)
    assert prints.equal(fingerprints(torch.nn.functional.pad(padded, (0, padding))))
    assert (prints[:, None] == prints).equal((padded[:, None] == padded).all(dim=2))


@pytest.mark.parametrize("dtype", [torch.long, torch.float64])
def test_no_two_pairs_of_small_numbers_share_a_fingerprint(dtype):
    pairs = torch.cartesian_prod(*[torch.arange(-20, 300, dtype=dtype)] * 2)
    assert len(fingerprints(pairs).unique()) == len(pairs)


@pytest.mark.parametrize("validation", ["auto", "holdout", "kfold"])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_copies_and_near_copies_stay_on_one_side(problem, random, validation, jitter):
    rows = noise(random, 80).sample(240, replace=True, random_state=0)
    rows = rows + random.normal(0, jitter, rows.shape)
    assert crossing(problem(rows, f"validation={validation}").split, rows.index) <= 5 * jitter


def test_copies_with_coarse_inputs_and_a_fine_target_stay_on_one_side(problem, random):
    rows = noise(random, 200).assign(**{name: random.integers(5, size=200) for name in "abc"})
    rows = pd.concat([rows] * 2)
    assert crossing(problem(rows).split, rows.index) == 0


@pytest.mark.parametrize("more", [{}, {"sex": ["f", "m"] * 40}])
def test_copies_with_one_fine_input_stay_on_one_side(problem, random, more):
    rows = pd.concat([noise(random, 80, "ay").assign(**more)] * 3)
    assert crossing(problem(rows).split, rows.index) == 0


def test_the_user_can_declare_rows_independent(problem, random):
    rows = pd.concat([noise(random, 50)] * 3)
    assert crossing(problem(rows, "validation.independent=true").split, rows.index) > 0.9


COARSE = {
    "stars": lambda x, noise: (x.sum(axis=1) / 3 + noise).round(),
    "a sum": lambda x, _: x.sum(axis=1),
    "a label": lambda x, noise: np.where(x[:, 0] + noise > 2, "yes", "no"),
}


@pytest.mark.parametrize("target", COARSE)
@pytest.mark.parametrize("columns", [2, 5])
def test_rows_that_coincide_by_chance_are_not_tied(problem, random, target, columns):
    x = random.integers(3, size=(500, columns)) + random.integers(2, size=(500, 1))
    frame = pd.DataFrame(x).add_prefix("q").assign(y=COARSE[target](x, random.normal(size=500)))
    assert frame.duplicated().any()
    assert problem(frame).split.name == "10-fold"


@pytest.mark.parametrize("columns", ["ay", "aby", "abcdefy"])
def test_independent_rows_are_not_tied(problem, random, columns):
    assert problem(noise(random, 400, columns)).split.name == "10-fold"


def test_copies_of_texts_and_ratings_stay_on_one_side(problem, random):
    words = [" ".join(f"w{n}" for n in row) for row in random.integers(99, size=(400, 4))]
    texts = pd.DataFrame({"text": words * 2, "y": random.choice(["a", "b"], 800)})
    assert crossing(problem(texts, data="text").split, texts.text) == 0
    pairs = np.tile(random.permutation(900)[:400], 2)
    ratings = pd.DataFrame({"user": pairs // 30, "item": pairs % 30, "y": random.random(800)})
    assert crossing(problem(ratings, data="ratings").split, pairs) == 0


def test_a_holdout_of_few_texts_is_widened_and_the_kept_network_sees_them_all(problem, random):
    texts = pd.DataFrame(
        {"text": [f"w{n}" for n in range(400)], "y": random.choice(["a", "b"], 400)}
    )
    split = problem(texts, data="text").split
    assert (len(split.held_out), len(split.kept.train)) == (75, 400)


def test_an_image_saved_twice_stays_on_one_side_and_is_no_test(tmp_path, monkeypatch, random):
    monkeypatch.chdir(tmp_path)
    for number in range(40):
        (folder := Path("photos", "ab"[number // 20])).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(random.integers(256, size=(8, 8), dtype=np.uint8))
        for suffix in ("png", "jpg"):
            image.save(folder / f"{number:02}.{suffix}", quality=95)
    shutil.copytree("photos", "test")
    Image.new("L", (8, 8)).save("test/a/new.png")
    config = compose(["data=images", "data.path=photos", "data.test_path=test"])[0].config
    made = Planner().plan(config).problem
    assert crossing(made.split, np.arange(80) // 2) == 0
    assert len(made.split.held_out) == 80  # so few are cross-validated
    assert len(made.dataset.test) == 1


def test_a_test_row_that_was_trained_on_is_not_scored_unless_it_coincides(problem, random):
    rows = noise(random, 300)
    rows[190:].to_csv("test.csv", index=False)
    assert len(problem(rows[:200], "data.test_path=test.csv").dataset.test) == 100
    rows = (rows / 2).round()
    rows[200:].to_csv("test.csv", index=False)
    assert len(problem(rows[:200], "data.test_path=test.csv").dataset.test) == 100
    assert problem(rows, "data.test_path=t.csv").dataset.test is None


def test_an_identifier_groups_the_folds_unless_it_is_an_input(problem, random):
    rows = noise(random, 200).assign(batch=[f"B{n}" for n in random.integers(25, size=200)])
    grouped = problem(rows, "data.drop=batch").split
    assert (crossing(grouped, rows.batch), grouped.scope) == (0, "of a new batch")
    assert problem(rows, "+data.types.batch=category").split.scope == "with a known batch"


def test_a_dropped_label_or_band_of_the_target_groups_nothing(problem, random):
    rows = noise(random, 200).assign(sex=random.choice(["f", "m"], 200))
    rows["band"] = pd.qcut(rows.y, 8, labels=list("ABCDEFGH"))
    assert problem(rows, "data.drop=[sex,band]").split.name == "10-fold"


@pytest.mark.parametrize("points", [[0, 25, 50, 75, 100], [0.1, 1, 10, 100, 1000], [0, 50, 100]])
@pytest.mark.parametrize("exact", ["x", "y", "neither"])
def test_set_points_are_held_out_whole_and_never_at_the_ends(problem, random, points, exact):
    level = np.repeat(points, 6).astype(float)
    x, y = (level + (exact != name) * random.normal(0, 0.003, len(level)) for name in "xy")
    split = problem(pd.DataFrame({"x": x + x**2 / 500, "y": y}), "data.task=regression").split
    assert (crossing(split, level), split.scope) == (0, "between the set points")
    assert sorted(set(level[split.held_out])) == points[1:-1]


def test_counts_and_rounded_scores_are_no_set_points(problem, random):
    count, reading = random.integers(1, 8, 300), random.uniform(0, 9, 300)
    assert problem(pd.DataFrame({"x": count, "y": count + random.normal(size=300)})).split.is_plain
    assert problem(pd.DataFrame({"x": reading, "y": reading.round()})).split.is_plain
