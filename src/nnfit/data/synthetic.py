"""Small generated sets of images, text and ratings, written as the files that a user would have."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

TOPICS = {
    "billing": ["invoice", "refund", "charge", "receipt", "payment", "discount"],
    "delivery": ["parcel", "courier", "tracking", "address", "shipment", "customs"],
    "repair": ["screen", "battery", "hinge", "charger", "speaker", "keyboard"],
}
OPENINGS = ["I have a question about the", "Please check my", "Something is wrong with the", "My"]
ENDINGS = ["", "since Monday", "as soon as you can", "again", "for the order I made last week"]


def draw_shapes(folder: Path, per_class: int = 100, side: int = 16) -> None:
    """Noisy discs, rings and crosses of any colour, place and size, in a folder per shape."""
    random = np.random.default_rng(0)
    for shape in ("cross", "disc", "ring"):
        (folder / shape).mkdir()
        for number in range(per_class):
            centre = random.uniform(0.35, 0.65, (2, 1, 1)) * side
            offsets = np.abs(np.indices((side, side)) - centre) / (
                random.uniform(0.22, 0.34) * side
            )
            radius = np.hypot(*offsets)
            inside = {"cross": offsets.min(axis=0) < 0.3, "disc": True, "ring": radius > 0.6}[shape]
            ink = ((radius < 1) & inside)[..., None] * random.uniform(90, 190, 3)
            pixels = (ink + random.normal(50, 15, (side, side, 3))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / shape / f"{number:03}.png")


def write_messages(path: Path, rows: int = 600) -> None:
    """Messages to a help desk, in which two words give the topic away."""
    random = np.random.default_rng(0)

    def message(topic: str) -> str:
        first, second = random.choice(TOPICS[topic], 2, replace=False)
        return f"{random.choice(OPENINGS)} {first} and {second} {random.choice(ENDINGS)}".strip()

    topics = random.choice(list(TOPICS), rows)
    pd.DataFrame({"text": map(message, topics), "label": topics}).to_csv(path, index=False)


def write_ratings(path: Path, users: int = 150, items: int = 100, rows: int = 6000) -> None:
    """One to five stars, from a bias and two hidden tastes for each user and item."""
    random = np.random.default_rng(0)
    user, item = np.divmod(random.choice(users * items, rows, replace=False), items)
    likes, offers = random.normal(size=(users, 3))[user], random.normal(size=(items, 3))[item]
    biases, match = likes[:, 0] + offers[:, 0], (likes * offers)[:, 1:].sum(axis=1)
    stars = (3 + 0.4 * biases + 0.5 * match + random.normal(0, 0.3, rows)).round().clip(1, 5)
    columns = {"user": [f"u{n}" for n in user], "item": [f"i{n}" for n in item], "rating": stars}
    pd.DataFrame(columns).to_csv(path, index=False)
