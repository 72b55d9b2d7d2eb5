"""Rows that repeat one another, exactly or nearly, more often than chance would have them."""

import math

import numpy as np
import torch
from torch import Tensor

from nnfit.data.dataset import Encoder, Rows, Store
from nnfit.data.folds import spread

CHUNK = 2**20  # values hashed, or distances held, at once
BEYOND_CHANCE = 3.0  # times the matching pairs that a table's coarseness would bring about
FINE = 30  # values in a column
NEIGHBOURS = 12  # one more than the most near copies of a row that are found
APART = 5.0  # times as far as a row's near copies lies the next row
HARMFUL = 0.15  # of the rows. Fewer near copies could flatter a loss by no more than that
NEAR_ROWS = range(30, 100_001)  # where near copies are looked for, which takes rows^2 time


def fingerprints(inputs: Store) -> Tensor:
    """A 64-bit hash of each row, which zeros on the right, as in a padded text, do not change."""
    rows = torch.arange(len(inputs))
    at_once = max(CHUNK // inputs[rows[:1]].numel(), 1)
    return torch.cat([_hashed(inputs[part]).sum(dim=1) for part in rows.split(at_once)])


def with_targets(prints: Tensor, targets: Tensor) -> Tensor:
    """The fingerprints of whole rows, from those of their inputs."""
    return _hashed(torch.cat([prints[:, None], _words(targets)], dim=1)).sum(dim=1)


def exact_copies(encoder: Encoder, rows: Rows, prints: Tensor) -> Tensor:
    """A number for each row, shared by its copies. `prints` are the inputs' fingerprints."""
    alone = torch.arange(len(rows))
    if not _pairs(prints):
        return alone
    if not encoder.inputs.is_light:  # no two texts, images or ratings are the same by chance
        return prints
    sample = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:20_000]
    inputs, targets = rows.inputs[sample], rows.targets[sample]
    if _match_beyond_chance(inputs):
        return prints
    whole = with_targets(prints, rows.targets)
    if _pairs(whole) < _pairs(prints) * (1 - 1 / BEYOND_CHANCE):  # the inputs leave the target open
        return whole if _match_beyond_chance(torch.cat([inputs, targets], dim=1)) else alone
    # Beside one fine column there are no near misses to go by, but neither is there coarseness.
    finest = max(len(column.unique()) for column in _hashed(inputs).T)
    return whole if finest > max(FINE, len(prints[sample].unique()) / 2) else alone


def near_copies(sketches: Tensor) -> Tensor | None:
    """A number for each of (N, D) distinct rows, shared within each small, tight cluster, as of
    one specimen's readings or one photo saved twice. None if chance would make about as many."""
    if len(sketches) not in NEAR_ROWS:
        return None
    rows = torch.arange(len(sketches))
    distances, _ = _nearest(sketches, spread(rows, 300))
    # Among points scattered in m dimensions, twice the neighbours lie 2^(1/m) times as far, and a
    # row's second neighbour is r times as far as its first with probability r^-m.
    growth = float((distances[:, -1] / distances[:, NEIGHBOURS // 2 - 1]).median())
    chance = APART ** -(math.log(2) / math.log(max(growth, 1.001)))
    if (_clustered(distances) > 0).float().mean() < min(2 * chance, 0.5) + HARMFUL:
        return None
    distances, neighbours = _nearest(sketches, rows)
    sizes = _clustered(distances)
    # A cluster that happens to lie beside another shows no jump, but is as tight as the rest.
    sides = distances[sizes > 0].gather(1, sizes[sizes > 0, None] - torch.tensor([1, 0]))
    radius = sides.median(dim=0).values.prod().sqrt()
    linked = neighbours.where(distances < radius, rows[:, None])
    while not (least := torch.minimum(rows, rows[linked].amin(dim=1))).equal(rows):
        rows = least
    return rows


def _clustered(distances: Tensor) -> Tensor:
    """How many of each row's neighbours lie before the widest jump in distance, if it is wide."""
    jumps, before = (distances[:, 1:] / distances[:, :-1]).max(dim=1)
    return (before + 1).where(jumps >= APART, 0)


def _nearest(points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The distances to the nearest other points, and their places: each (len(rows), NEIGHBOURS)."""
    found = [
        torch.cdist(points[part], points)
        .scatter_(1, part[:, None], math.inf)
        .topk(NEIGHBOURS, largest=False)
        for part in rows.split(max(CHUNK // len(points), 1))
    ]
    distances, places = (torch.cat(parts) for parts in zip(*found, strict=True))
    return distances.clamp(min=1e-3 * float(distances[:, -1].median()) + 1e-30), places


def _match_beyond_chance(table: Tensor) -> bool:
    """Where rows coincide by chance, many more of them miss each other by just one column."""
    cells = _hashed(table)
    whole, possible = cells.sum(dim=1), len(table) * (len(table) - 1) / 2
    matches, by_chance, if_independent = _pairs(whole), 0.0, possible
    for column in cells.T:
        if (alike := _pairs(column) / possible) < 1:
            near_misses = _pairs(whole - column) - matches
            by_chance = max(by_chance, near_misses * alike / (1 - alike))
            if_independent *= alike
    return matches > BEYOND_CHANCE * max(by_chance, if_independent)


def _pairs(values: Tensor) -> int:
    """How many pairs of the values are equal."""
    counts = np.unique_counts(values.numpy()).counts
    return int((counts * (counts - 1)).sum()) // 2


def _hashed(rows: Tensor) -> Tensor:
    """A hash of each 64-bit word and its place, which is 0 for 0: (N, ...) -> (N, words)."""
    words = _words(rows).numpy().view(np.uint64)
    places = _mixed(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | 1
    return torch.from_numpy(_mixed(_mixed(words) * places).view(np.int64))


def _mixed(words: np.ndarray) -> np.ndarray:
    """The finalizer of splitmix64."""
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> 31


def _words(rows: Tensor) -> Tensor:
    rows = rows.flatten(1) if rows.ndim > 1 else rows[:, None]
    if rows.is_floating_point():  # adding 0 makes one number of 0 and -0
        return (rows.double().nan_to_num(math.inf) + 0.0).contiguous().view(torch.int64)
    if rows.dtype == torch.uint8:
        return torch.nn.functional.pad(rows, (0, -rows.shape[1] % 8)).view(torch.int64)
    return rows.long().contiguous()
