"""Texts in any script -> tokens -> ids."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from nnfit.data.tables.cells import strings

PAD, UNKNOWN = 0, 1
# Case becomes a token of its own, so "Paris" and "paris" share a word, and a name that was never
# seen still shows as a name. No word can look like these, since a bracket is a token by itself.
CAPITAL, UPPER = "<capital>", "<upper>"
RESERVED = ("<pad>", "<unknown>", CAPITAL, UPPER)
MOST_WORDS = 30_000

# In RE2's syntax: Python's `re` knows no scripts, and its \w cuts words at combining marks.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
WORD = rf"(?:[^\P{{L}}{UNSPACED}]|[\p{{N}}\p{{M}}\x{{200C}}])+"
TOKEN = rf"{WORD}|\S\p{{M}}*"  # anything else, such as 字 or ?, stands alone with its marks


def tokenize(texts: pd.Series, most: int) -> list[list[str]]:
    """Each text's first `most` tokens. A missing text has none."""
    normal = pa.array(strings(texts).fillna("").str.normalize("NFKC"), pa.large_string())
    spaced = pc.replace_substring_regex(normal, TOKEN, r" \0 ").to_pylist()
    return [fold_case(text.split(maxsplit=most))[:most] for text in spaced]


def fold_case(words: list[str]) -> list[str]:
    tokens = []
    for word in words:
        if word[0].isupper():
            tokens.append(UPPER if len(word) > 1 and word.isupper() else CAPITAL)
        tokens.append(word.casefold())
    return tokens


class Corpus(NamedTuple):
    """Many texts' tokens, end to end."""

    tokens: list[str]  # each once
    codes: np.ndarray  # (total,) positions in `tokens`
    lengths: np.ndarray  # (N,)
    cut: int  # how many texts had more tokens than were read

    @classmethod
    def of(cls, texts: pd.Series, most: int) -> Self:
        """The tokens that `tokenize` gives. What lies between spaces recurs, so each such piece
        is tokenized only once."""
        cells = pa.chunked_array(strings(texts).fillna("")).cast(pa.large_string())
        reach = 2 * most + 2  # a piece may have no token
        split = pc.ascii_split_whitespace(cells.combine_chunks(), max_splits=reach)
        split = pc.list_slice(split, 0, reach)
        pieces = split.flatten().dictionary_encode()
        parts = tokenize(pieces.dictionary.to_pandas(), most + 1)
        lists = pa.array(parts, pa.large_list(pa.large_string()))
        distinct = lists.flatten().dictionary_encode()
        taken = pa.LargeListArray.from_arrays(lists.offsets, distinct.indices).take(pieces.indices)
        ends = taken.offsets.take(split.offsets)
        whole = pa.LargeListArray.from_arrays(ends, taken.flatten())
        lengths = np.diff(ends.to_numpy())
        codes = pc.list_slice(whole, 0, most) if lengths.max(initial=0) > most else whole
        found = distinct.dictionary.to_pylist(), codes.flatten().to_numpy()
        return cls(*found, lengths.clip(max=most), int((lengths > most).sum()))

    def vocabulary(self) -> tuple[str, ...]:
        """The reserved tokens, then the commonest words. A token's id is its position."""
        met = pd.unique(self.codes)  # among equally common words, the first one met comes first
        ranked = met[(-np.bincount(self.codes)[met]).argsort(stable=True)].tolist()
        words = (word for code in ranked if (word := self.tokens[code]) not in RESERVED)
        return (*RESERVED, *islice(words, MOST_WORDS))

    def ids(self, vocabulary: Sequence[str]) -> Tensor:
        """(N, T) ids, padded on the right to the longest text."""
        known = {token: number for number, token in enumerate(vocabulary)}
        ids = np.array([known.get(token, UNKNOWN) for token in self.tokens], np.int64)
        present = np.arange(self.lengths.max(initial=1)) < self.lengths[:, None]
        padded = np.full(present.shape, PAD, np.int64)
        padded[present] = ids[self.codes]
        return torch.from_numpy(padded)
