"""Kinds of data whose truth is known. Each writes what a user would have, and draws fresh rows."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

FRESH = 1_000
TABLE = ["data=table", "data.path=t.csv", "data.target=y"]


class Case(NamedTuple):
    overrides: list[str]
    fresh: pd.DataFrame  # with the truth in y
    earlier: list[str] | None = None  # of a run to train first, into the folder `earlier`


KINDS: dict[str, Callable[[np.random.Generator, bool], Case]] = {}


def kind(draw):
    KINDS[draw.__name__.replace("_", " ")] = draw
    return draw


def curved(random, signal, noise=0.5):
    """A function that draws rows of four inputs from one curved surface."""
    weights, bend = random.normal(size=4), random.uniform(0.8, 1.6)

    def draw(rows):
        x = random.uniform(-2, 2, (rows, 4))
        y = signal * (x @ weights / 2 + 2 * np.sin(bend * x[:, 0]) + x[:, 1] * x[:, 2] / 2)
        frame = pd.DataFrame(x, columns=list("abcd"))
        return frame.assign(y=y + random.normal(0, noise, rows)).round(3)

    return draw


def copied(frame, random):
    """Each row one to five times, in any order."""
    rows = frame.loc[frame.index.repeat(random.integers(1, 6, len(frame)))]
    return rows.sample(frac=1, random_state=random)


def table(frame, fresh, *overrides):
    frame.to_csv("t.csv", index=False)
    return Case([*TABLE, *overrides], fresh)


@kind
def independent(random, signal):
    draw = curved(random, signal)
    return table(draw(300), draw(FRESH))


@kind
def coarse(random, signal):
    """Independent rows, most of which coincide with another by chance."""
    effects = random.normal(0, 1.5, (4, 4, 3))

    def draw(rows):
        a, b, c = (random.integers(levels, size=rows) for levels in effects.shape)
        y = signal * effects[a, b, c] + random.normal(size=rows)
        return pd.DataFrame({"a": a, "b": b, "c": c, "y": y.round()})

    return table(draw(600), draw(FRESH), "data.task=regression")


@kind
def copied_rows(random, signal):
    draw = curved(random, signal)
    return table(copied(draw(150), random), draw(FRESH))


@kind
def oversampled(random, signal):
    """The rare class is drawn again until it is as common, on odd draws with a little jitter."""
    draw, jitter = curved(random, signal, noise=1.0), 0.01 * random.integers(2)
    cut = draw(FRESH).y.quantile(0.8)

    def labelled(rows):
        return (frame := draw(rows)).assign(y=np.where(frame.y > cut, "fault", "fine"))

    frame = labelled(300)
    more = frame[frame.y == "fault"].sample(180, replace=True, random_state=random)
    more[list("abcd")] += random.normal(0, jitter, (len(more), 4))
    return table(pd.concat([frame, more]).round(3), labelled(FRESH))


@kind
def grouped(random, signal):
    """Each specimen has an offset of its own, and is measured four times."""
    draw = curved(random, signal)

    def measured(specimens, times, first):
        rows = specimens.loc[specimens.index.repeat(times)]
        rows = (rows + random.normal(0, 0.1, rows.shape)).round(3)
        return rows.assign(specimen=[f"S{first + number}" for number in rows.index])

    fresh = measured(draw(FRESH), 1, first=1_000)
    return table(measured(draw(120), 4, first=0), fresh, "data.drop=specimen")


@kind
def set_points(random, signal):
    """A sensor that is read eight times at each of five to nine loads."""
    wave, phase = random.uniform(2, 6), random.uniform(0, 6)

    def read(loads):
        reading = loads / 100 + 0.03 * np.sin(wave * loads / 100 + phase)
        reading = reading + random.normal(0, 3e-4, len(loads))
        y = loads if signal else random.normal(size=len(loads))
        return pd.DataFrame({"reading": reading.round(5), "y": y})

    points = np.linspace(0, 100, random.integers(5, 10)).round()
    return table(read(points.repeat(8)), read(random.uniform(0, 100, FRESH)))


@kind
def drifting(random, signal):
    """A random walk on top. The fresh rows are the next fifth."""
    frame = curved(random, signal)(600)
    frame["y"] = (frame.y + random.normal(0, 0.15, 600).cumsum()).round(3)
    frame["day"] = pd.date_range("2022-01-01", periods=600).strftime("%Y-%m-%d")
    return table(frame[:500], frame[500:])


@kind
def wild_cells(random, signal):
    """One cell, of an input or of the target, has lost its decimal point."""
    draw = curved(random, signal)
    frame = draw(300)
    frame.loc[random.integers(300), random.choice(list("aby"))] = 10 ** random.uniform(2.5, 6)
    return table(frame.round(3), draw(FRESH))


@kind
def continued(random, signal):
    """A run goes on from another, on that one's rows and as many new ones."""
    draw = curved(random, signal)
    (old := draw(150)).to_csv("old.csv", index=False)
    case = table(pd.concat([old, draw(150)]), draw(FRESH), "model.start_from=earlier")
    return case._replace(earlier=[*TABLE, "data.path=old.csv", "model=mlp"])


@kind
def copied_texts(random, signal):
    def draw(rows):
        y = random.integers(2, size=rows)
        words = random.integers(300, size=(rows, 10)).astype(str).astype(object)
        tells = np.where(random.random(rows) < (0.85 if signal else 0.5), y, 1 - y)
        words[:, 4] = np.array(["good", "poor"])[tells]
        texts = [" ".join(f"w{word}" for word in row) for row in words]
        return pd.DataFrame({"text": texts, "y": np.array(["yes", "no"])[y]})

    copied(draw(150), random).to_csv("t.csv", index=False)
    return Case(["data=text", *TABLE[1:]], draw(FRESH))


@kind
def copied_images(random, signal):
    """Noisy tiles, of which one class is brighter at the top. Copies are saved as PNG or JPEG."""

    def save(folder, count, copies):
        rows = []
        for number, y in enumerate(random.choice(["lit", "plain"], count)):
            pixels = random.normal(128, 30, (8, 8))
            pixels[:4] += 12 * signal * (y == "lit")
            Path(folder, y).mkdir(parents=True, exist_ok=True)
            for suffix in ["png", "1.png", "jpg"][:copies]:
                path = Path(folder, y, f"{number}.{suffix}").absolute()
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=95)
                rows.append((str(path), y))
        return pd.DataFrame(rows, columns=["path", "y"])

    save("photos", 120, copies=3)
    return Case(["data=images", "data.path=photos"], save("fresh", 400, copies=1))


@kind
def copied_ratings(random, signal):
    likes, offers = random.normal(size=(2, 60, 2))
    user, item = np.divmod(random.permutation(3_600)[:2_200], 60)
    y = 3 + signal * (likes[user] * offers[item]).sum(axis=1) / 2 + random.normal(0, 0.5, 2_200)
    frame = pd.DataFrame({"user": user, "item": item, "y": y.round(1)})
    copied(frame[:1_200], random).to_csv("t.csv", index=False)
    return Case(["data=ratings", *TABLE[1:]], frame[1_200:])
