"""The `text` source: a table with a column of text and a target."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace
from pandas import DataFrame
from torch import Tensor

from nnfit import config
from nnfit.data.codes import CodeScaler
from nnfit.data.dataset import Dataset, Encoder
from nnfit.data.fields import Fields, assign, free_columns, load_fields
from nnfit.data.synthetic import write_messages
from nnfit.data.tables import TableEncoder
from nnfit.data.tables.cells import Floats, strings
from nnfit.data.tables.layout import ENCODING
from nnfit.data.tables.reading import blaming
from nnfit.data.tables.survey import Survey
from nnfit.data.tables.targets import target_names
from nnfit.data.text.lines import holds_lines, stream_lines
from nnfit.data.text.tokens import MOST_WORDS, RESERVED, UNKNOWN, Corpus
from nnfit.errors import UserError
from nnfit.spec import Target, Tokens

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
    length: int = 256  # tokens of a text that are read
    encoding: str | None = None  # as in `TableEncoder`

    @property
    def inputs(self) -> Tokens:
        return Tokens(len(self.tokens))

    def scaler(self) -> TextScaler:
        return TextScaler(len(self.tokens), UNKNOWN, rarity=0.5 if self.augment else 0.0)

    @property
    def table(self) -> TableEncoder:
        return replace(self.fields.table, encoding=self.encoding)

    def read(self, path: Path, layout: config.Layout | None = None) -> Iterator[DataFrame]:
        layout, hints, cut = layout or config.Layout(), self.table.hints, 0
        lines = holds_lines(path, layout, hints)
        for piece in stream_lines(path, layout, hints) if lines else self.table.read(path, layout):
            with blaming(path):
                (texts,) = self.fields.cells(piece)
            long = texts[strings(texts).str.len() > self.length / 2]  # a token for case, at most
            cut += Corpus.of(long, self.length).cut
            note = f"Read only the first {self.length:,} tokens of {cut:,} texts, as in training."
            piece.attrs["notes"] = [*piece.attrs.get("notes", []), *([note] if cut else [])]
            yield piece

    def encode(self, frame: DataFrame) -> Tensor:
        (texts,) = self.fields.cells(frame)
        return Corpus.of(texts, self.length).ids(self.tokens)

    def originals(self, frame: DataFrame) -> list[str]:
        (texts,) = self.fields.cells(frame)
        return strings(texts).fillna("").tolist()


def load(options: config.Data) -> Dataset:
    return load_fields(options, _Text, write_messages)


class _Text:
    """By default the text is the longest column, and the target is the only other one."""

    def __init__(self, survey: Survey) -> None:
        frame, free = survey.frame, free_columns(survey)
        if len(frame) > MOST_ROWS:
            raise UserError(f"The table has more than {MOST_ROWS:,} texts, which is the limit.")
        if frame.shape[1] < 2:
            raise UserError("The table has one column, and needs a text and a target.")
        targets = [] if survey.options.target is None and len(free) == 2 else target_names(survey)

        def size(name: str) -> tuple[bool, int]:
            return name in free and name not in targets, int(strings(frame[name]).str.len().sum())

        (text,) = survey.named("text") or [max(frame, key=size)]
        self.survey, self.targets = survey, targets or [name for name in free if name != text]
        self.fields = assign(survey, {"text": text}, self.targets)

    def encode(self, targets: tuple[Target, ...], answers: Floats) -> tuple[TextEncoder, Tensor]:
        (texts,), said = self.fields.cells(self.survey.frame), self.survey.options
        corpus = Corpus.of(texts, said.length)
        if corpus.cut:
            self.survey.notes.append(
                f"Read only the first {said.length:,} tokens of {corpus.cut:,} texts. "
                "A larger data.length reads more."
            )
        if (tokens := corpus.vocabulary()) == RESERVED:
            raise UserError(f"Column {texts.name} holds no text. Choose another with data.text.")
        if len(tokens) - len(RESERVED) == MOST_WORDS:
            self.survey.notes.append(f"Words beyond the {MOST_WORDS:,} commonest count as unknown.")
        settings = said.augment, said.length, said.encoding or ENCODING
        return TextEncoder(self.fields, tokens, *settings), corpus.ids(tokens)
