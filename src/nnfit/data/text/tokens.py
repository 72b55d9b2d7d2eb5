"""Texts in any script -> tokens -> ids."""

import sys
from collections import Counter
from collections.abc import Sequence
from itertools import chain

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
        tokens.append(sys.intern(word.casefold()))  # one copy of each word, however large the set
    return tokens


def vocabulary(texts: Sequence[list[str]]) -> tuple[str, ...]:
    """The reserved tokens, then the commonest words. A token's id is its position."""
    counts = Counter(token for token in chain.from_iterable(texts) if token not in RESERVED)
    return (*RESERVED, *(word for word, _ in counts.most_common(MOST_WORDS)))


def to_ids(texts: Sequence[list[str]], tokens: Sequence[str]) -> Tensor:
    """(N, T) ids, padded on the right to the longest text."""
    ids = {token: number for number, token in enumerate(tokens)}
    padded = np.full((len(texts), max([1, *map(len, texts)])), PAD, np.int64)
    for row, text in zip(padded, texts, strict=True):
        row[: len(text)] = [ids.get(token, UNKNOWN) for token in text]
    return torch.from_numpy(padded)
