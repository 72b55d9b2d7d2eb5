"""What the data says about inputs and targets. Networks take their sizes from it."""

from itertools import accumulate, pairwise

from msgspec import Struct


class Tabular(Struct, frozen=True, tag=True):
    """Floats of shape (B, numbers + len(categories)): the numbers, then a code per category."""

    numbers: int
    categories: tuple[int, ...] = ()  # codes per column; code 0 is a level never seen


class Images(Struct, frozen=True, tag=True):
    """Floats of shape (B, C, H, W)."""

    channels: int
    height: int
    width: int


class Tokens(Struct, frozen=True, tag=True):
    """Integers of shape (B, T), padded on the right with 0. An unknown token is 1."""

    vocabulary: int


class Pairs(Struct, frozen=True, tag=True):
    """Integers of shape (B, 2): a user and an item. An unknown one is 0."""

    users: int
    items: int


Inputs = Tabular | Images | Tokens | Pairs


class Target(Struct, frozen=True):
    """A quantity to predict or, given classes, a label stored as its index among them."""

    name: str
    classes: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        """Network outputs that it takes: one value, or a logit per class."""
        return len(self.classes) or 1


class Spec(Struct, frozen=True):
    """A network maps a batch of `inputs` to (B, out_features), the targets side by side."""

    inputs: Inputs
    targets: tuple[Target, ...]

    @property
    def out_features(self) -> int:
        return sum(target.width for target in self.targets)

    @property
    def slices(self) -> list[slice]:
        """Each target's columns of the network's output."""
        edges = accumulate((target.width for target in self.targets), initial=0)
        return [slice(start, stop) for start, stop in pairwise(edges)]


def rows_at_once(inputs: Inputs) -> int:
    """How many rows to put through a network that is not training, to stay in the cache."""
    if isinstance(inputs, Images):
        return max(2**17 // (inputs.height * inputs.width), 1)
    return 128 if isinstance(inputs, Tokens) else 4096
