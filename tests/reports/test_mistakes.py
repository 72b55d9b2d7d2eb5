"""The held-out rows that a run got most wrong, from the user's files to the page."""

import base64
import html
import io
import re

import numpy as np
import pandas as pd
from PIL import Image

from nnfit.cli import run
from nnfit.runs.folder import read_record

MARKUP = '<img src=x onerror="alert(1)">'


def page(folder):
    return (folder / "report.html").read_text("utf-8")


def test_a_mislabelled_text_comes_first_and_stays_text(train):
    rows = [(f"{word} day {n}", word) for n in range(40) for word in ("good", "bad")]
    pd.DataFrame(rows[:60], columns=["text", "mood"]).to_csv("train.csv", index=False)
    held_out = [*rows[60:], (f"good good {MARKUP}", "bad")]
    pd.DataFrame(held_out, columns=["text", "mood"]).to_csv("val.csv", index=False)
    paths = "data.path=train.csv", "data.val_path=val.csv"
    trained = train("data=text", *paths, "trainer.max_epochs=8", "model.replicas=1")
    (mistake,) = read_record(trained.folder).mistakes
    assert (mistake.place, mistake.text) == ("row 22 of val.csv", held_out[-1][0])
    assert (mistake.actual, mistake.predicted) == (0, 1)
    assert mistake.probability > 0.5
    assert "<img" not in page(trained.folder)
    assert MARKUP in html.unescape(page(trained.folder))
    assert "The score is for new rows like those in val.csv." in trained.out


def test_a_mislabelled_image_is_shown_by_training_and_by_evaluate(train, tmp_path):
    random, names = np.random.default_rng(0), [f"{n}' onload='x" for n in range(48)]
    labels = ["dark", "light"] * 24
    for name, label in zip(names, labels, strict=True):
        pixels = random.integers(50, size=(8, 12), dtype=np.uint8) + 200 * (label == "light")
        Image.fromarray(pixels).save(f"{name}.png")
    labels[-1] = "dark"
    table = pd.DataFrame({"id": names, "shade": labels})
    table[:36].to_csv("train.csv", index=False)
    table[36:].to_csv("val.csv", index=False)
    paths = "data.path=train.csv", "data.val_path=val.csv"
    folder = train("data=images", *paths, "model=linear", "trainer.max_epochs=10").folder
    assert run(["evaluate", f"run={folder}", "input=val.csv", "output=checked"]) == 0
    for report in (page(folder), page(tmp_path / "checked")):
        (encoded,) = re.findall('<img src="data:image/jpeg;base64,(.*?)"', report)
        picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))
        assert (picture.shape, picture.mean() > 200) == ((8, 12, 3), True)
        assert 'alt="47&#39; onload=&#39;x.png"' in report


def test_a_tables_largest_errors_are_listed_with_their_cells(train):
    table = pd.DataFrame({"x": np.linspace(0, 10, 41), "kind": [*"ab" * 20, None]})
    table["y"] = 2 * table.x + np.sin(np.arange(41)) / 5 + 4 * (table.index == 17)
    table.to_csv("t.csv", index=False)
    trained = train("data=table", "data.path=t.csv", "data.target=y", "model=linear")
    mistakes = read_record(trained.folder).mistakes
    assert (mistakes[0].place, mistakes[0].text) == ("row 19", "x = 4.25, kind = b")
    errors = [abs(each.predicted - each.actual) for each in mistakes]
    assert (len(errors), errors) == (12, sorted(errors, reverse=True))
    assert "Largest errors" in page(trained.folder)
