"""The `text` source: a table with a column of text and a target."""

from collections.abc import Iterator
from pathlib import Path

from pandas import DataFrame
from torch import Tensor

from nnfit import config
from nnfit.data.codes import CodeScaler
from nnfit.data.dataset import Dataset, Encoder
from nnfit.data.fields import Fields, load_fields
from nnfit.data.synthetic import write_messages
from nnfit.data.tables import find_column
from nnfit.data.tables.targets import target_names
from nnfit.data.text.tokens import RESERVED, UNKNOWN, to_ids, tokenize, vocabulary
from nnfit.errors import UserError
from nnfit.spec import Tokens

MOST_ROWS = 500_000


class TextScaler(CodeScaler):
    """(B, T) ids -> (B, T) ids, in the vocabulary of the fitted rows alone."""

    def unfamiliar(self, x: Tensor) -> Tensor:
        """Texts with no known word."""
        return ~((x >= len(RESERVED)) & self.known(x)).any(dim=1)


class TextEncoder(Encoder, frozen=True):
    fields: Fields
    tokens: tuple[str, ...]  # a token's id is its position
    augment: bool = True

    @property
    def inputs(self) -> Tokens:
        return Tokens(len(self.tokens))

    def scaler(self) -> TextScaler:
        return TextScaler(len(self.tokens), UNKNOWN, rarity=0.5 if self.augment else 0.0)

    def read(self, path: Path, layout: config.data.Layout | None = None) -> Iterator[DataFrame]:
        return self.fields.read(path)

    def encode(self, frame: DataFrame) -> Tensor:
        (texts,) = self.fields.cells(frame)
        return to_ids(tokenize(texts), self.tokens)


def load(options: config.Data) -> Dataset:
    def learn(fields: Fields, frame: DataFrame) -> TextEncoder:
        (texts,) = fields.cells(frame)
        tokens = vocabulary(tokenize(texts))
        if tokens == RESERVED:
            raise UserError(f"Column {texts.name} holds no text. Choose another with data.text.")
        return TextEncoder(fields, tokens, options.augment)

    return load_fields(options, choose_columns, learn, write_messages)


def choose_columns(
    frame: DataFrame, options: config.Data
) -> tuple[dict[str, str], tuple[str, ...]]:
    """By default the text is the longest column, and the target is the only other one."""
    if len(frame) > MOST_ROWS:
        raise UserError(f"The table has more than {MOST_ROWS:,} texts, which is the limit.")
    if frame.shape[1] < 2:
        raise UserError("The table has one column, and needs a text and a target.")
    paired = options.target is None and frame.shape[1] == 2
    targets = [] if paired else target_names(frame, options)
    if options.text is not None:
        text = find_column(frame, options.text, "data.text")
    else:
        time = None if options.time is None else find_column(frame, options.time, "data.time")
        text = max(frame, key=lambda name: (name not in [*targets, time], characters(frame, name)))
    return {"text": text}, tuple(targets or frame.columns.drop(text))


def characters(frame: DataFrame, name: str) -> int:
    return int(frame[name].astype("str").str.len().sum())
