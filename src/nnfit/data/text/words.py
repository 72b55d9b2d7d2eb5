"""A column of free text as inputs: for each of its commonest words, whether a row has it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas import DataFrame, Series

from nnfit.data.tables.cells import Floats, sample, strings

MOST_WORDS = 128
MOST_CELLS = 32_000_000  # so that a long table gets fewer words


def is_prose(text: Series, distinct: int) -> bool:
    """Whether the cells have several words, and too seldom repeat to be labels."""
    if distinct <= max(20, text.count() / 10):
        return False
    length = sample(text).str.count(r"\S*[^\s\d]{2}\S*").mean()
    return length >= (2.5 if distinct > text.count() / 2 else 5) and bool(common_words(text))


def common_words(cells: Series) -> list[str]:
    """The words in enough rows to learn from, and not in nearly all. Rarer ones only add noise."""
    most = min(MOST_WORDS, max(MOST_CELLS // len(cells), 16))
    cells = cells.iloc[:: len(cells) // 50_000 + 1]
    rows, words = _split(cells)
    counts = (
        DataFrame({"row": rows, "word": words.to_pandas()}).drop_duplicates().word.value_counts()
    )
    least = max(5, min(20, len(cells) / 40), len(cells) / 200)
    counts = counts[(counts >= least) & (counts <= 0.95 * len(cells))]
    ranked = sorted((word for word in counts.index if word), key=lambda w: (-counts[w], w))
    return ranked[:most]


def read_words(cells: Series, known: Sequence[str]) -> Floats:
    """1 where a row has the word, and otherwise 0: (N, words)."""
    rows, words = _split(cells)
    places = np.asarray(pc.fill_null(pc.index_in(words, pa.array(known, words.type)), -1))
    found = np.zeros((len(cells), len(known)))
    found[rows[places >= 0], places[places >= 0]] = 1
    return found


def _split(cells: Series) -> tuple[np.ndarray, pa.ChunkedArray]:
    """Every word in lower case, and the position of its row."""
    text = pc.utf8_lower(pc.utf8_normalize(pa.array(strings(cells)), "NFKD"))
    words = pc.split_pattern_regex(text, r"[^\pL\pM\pN]+")
    return np.asarray(pc.list_parent_indices(words)), pc.list_flatten(words)
