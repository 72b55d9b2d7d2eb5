"""What the data says about inputs and targets. Networks take their sizes from it."""

from itertools import accumulate, pairwise
from typing import ClassVar, Literal

from msgspec import Struct


class _Kind(Struct, frozen=True, tag=True):
    """What the rest of nnfit may ask of any kind of input, in place of testing which it is."""

    # A row is a few numbers. All rows can be scaled once and fitted many times over, on the CPU.
    is_light: ClassVar[bool] = False
    is_padded: ClassVar[bool] = False  # a row ends in zeros, which a batch may cut off
    suits_bf16: ClassVar[bool] = False
    rows_to_watch: ClassVar[int] = 1024  # on which the training loss is measured
    rows_to_score: ClassVar[int] = 100_000  # behind the training scores

    @property
    def rows_at_once(self) -> int:
        """How many rows to put through a network that is not training, to stay in the cache."""
        return 4096


class Tabular(_Kind, frozen=True):
    """Floats of shape (B, numbers + len(categories)): the numbers, then a code per category."""

    numbers: int
    categories: tuple[int, ...] = ()  # codes per column; code 0 is a level never seen

    is_light: ClassVar[bool] = True


class Images(_Kind, frozen=True):
    """Floats of shape (B, C, H, W)."""

    channels: int
    height: int
    width: int

    numbers: ClassVar[int] = 0
    suits_bf16: ClassVar[bool] = True
    rows_to_watch: ClassVar[int] = 128
    rows_to_score: ClassVar[int] = 1_000

    @property
    def rows_at_once(self) -> int:
        return max(2**17 // (self.height * self.width), 1)


class Tokens(_Kind, frozen=True):
    """Integers of shape (B, T), padded on the right with 0. An unknown token is 1."""

    vocabulary: int

    numbers: ClassVar[int] = 0
    is_padded: ClassVar[bool] = True
    rows_to_watch: ClassVar[int] = 256
    rows_to_score: ClassVar[int] = 1_000
    rows_at_once: ClassVar[int] = 128


class Pairs(_Kind, frozen=True):
    """Integers of shape (B, 2): a user and an item. An unknown one is 0."""

    users: int
    items: int

    numbers: ClassVar[int] = 0


Inputs = Tabular | Images | Tokens | Pairs


class Target(Struct, frozen=True):
    """A quantity to predict or, given classes, a label stored as its index among them."""

    name: str
    classes: tuple[str, ...] = ()
    dtype: Literal["str", "int", "float", "bool"] = "str"  # of the classes in the user's table

    @property
    def labels(self) -> tuple[str | int | float | bool, ...]:
        """The classes in the type that the user's table has them."""
        if self.dtype == "bool":
            return tuple(label.lower() == "true" for label in self.classes)
        return tuple(map({"str": str, "int": int, "float": float}[self.dtype], self.classes))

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
