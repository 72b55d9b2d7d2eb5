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
    is_pretrained: ClassVar[bool] = False  # rows are for a backbone, or have been through one
    is_costly: ClassVar[bool] = False  # a fit takes so long that a run makes as few as it can
    most_looks: ClassVar[int] = 50  # at a network as it trains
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


class Features(Tabular, frozen=True):
    """Floats of shape (B, numbers), which a frozen backbone has made of images or texts."""

    is_pretrained: ClassVar[bool] = True


class Backbone(Struct, frozen=True):
    """A pretrained network, less its classifier."""

    name: str
    checksum: str  # of its config and weights
    config: str  # the text of its config.json
    folder: str = ""  # that holds its weights on this machine, if they are needed
    side: int = 0  # of the images that it takes; 0 if it takes text
    padding: int = 0  # its tokenizer's id for that
    pools_first: bool = False  # whether a text's features are its first token's, and not the mean


class Tuning(Struct, frozen=True):
    """How much of a backbone learns."""

    layers: int | None  # the last ones; None for all, with the embeddings or the stem
    rate: float  # its learning rate, over the head's


class TunedImages(Images, frozen=True):
    """Pixels from 0 to 255, for a backbone that is fine-tuned."""

    backbone: Backbone
    tuning: Tuning

    is_pretrained: ClassVar[bool] = True
    is_costly: ClassVar[bool] = True
    most_looks: ClassVar[int] = 5
    rows_to_watch: ClassVar[int] = 64


class TunedTokens(Tokens, frozen=True):
    """The ids of a backbone's own tokens, for one that is fine-tuned."""

    backbone: Backbone
    tuning: Tuning

    suits_bf16: ClassVar[bool] = True
    is_pretrained: ClassVar[bool] = True
    is_costly: ClassVar[bool] = True
    most_looks: ClassVar[int] = 5
    rows_to_watch: ClassVar[int] = 64
    rows_at_once: ClassVar[int] = 1024  # it sorts them by length, and takes a few at a time


Inputs = Tabular | Images | Tokens | Pairs | Features | TunedImages | TunedTokens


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
