"""Categories and classes: which cells spell the same label."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from pandas import Series, api, factorize, to_numeric

from nnfit.data.tables.cells import NO_LABEL, Floats, sample, strings

_DECIMAL = re.compile(r"[-+]?\d+([.,]\d{0,2}|\.\d+(e[-+]?\d+)?|e[-+]\d+)", re.IGNORECASE)


def count_labels(cells: Series) -> Counter[str]:
    counts: Counter[str] = Counter()
    for text, count in strings(cells).value_counts().items():
        counts[_spell(text)] += count
    return counts


def find_levels(counts: Counter[str], gaps: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """The labels, most frequent first, and the label that each slip stands for.

    A slip is a rare spelling of a label that otherwise has just one. Where two spellings are both
    common, as AaBb and aabb are, every spelling is a label.
    """
    spellings = defaultdict(list)
    for label, _ in counts.most_common():
        if label not in gaps:
            spellings[_key(label)].append(label)
    levels, slips = Counter[str](), dict[str, str]()
    for usual, *others in spellings.values():
        rare = all(counts[usual] > counts[o] <= max(1, counts[usual] / 20) for o in others)
        if rare and (not others or _is_word(usual)):
            levels[_shortest(usual)] = sum(counts[label] for label in (usual, *others))
            slips |= dict.fromkeys(others, usual)
        else:
            levels.update({label: counts[label] for label in (usual, *others)})
    return sorted(levels, key=lambda label: (-levels[label], label)), slips


def gap_words(missing: Collection[str]) -> frozenset[str]:
    return NO_LABEL | {_spell(word) for word in missing}


def doubtful_gaps(counts: Counter[str], missing: Collection[str]) -> list[str]:
    """Spellings of a gap that are as common as a label, and may be one: NA for North America."""
    least = min(map(counts.__getitem__, counts.keys() - gap_words(missing)), default=np.inf)
    words = ("NA", "N/A", "n/a", "null", "NULL")
    return [word for word in words if word not in missing and counts[word] >= max(3, least / 2)]


def read_labels(cells: Series, levels: Sequence[str], missing: Collection[str] = ()) -> Floats:
    """Each cell's index among `levels`, with NaN for a gap and -1 for any other label."""
    found: dict[str, float] = dict.fromkeys(gap_words(missing), np.nan)
    found |= {level: index for index, level in enumerate(levels)}
    keys = Counter(map(_key, levels))
    folded = {key: index for index, key in enumerate(map(_key, levels)) if keys[key] == 1}
    codes, distinct = factorize(strings(cells))
    places = [found[x] if x in found else folded.get(_key(x), -1) for x in map(_spell, distinct)]
    return np.array([*places, np.nan], np.float64)[codes]  # a gap's code is -1


def in_order(levels: Sequence[str]) -> tuple[str, ...]:
    """Numbers by their value, then words. The order never depends on that of the rows."""
    values = to_numeric(Series(levels, dtype="str"), errors="coerce").fillna(np.inf)
    keys = (_key(level) if _is_word(level) else level for level in levels)
    return tuple(level for *_, level in sorted(zip(values, keys, levels, strict=True)))


def are_codes(cells: Series, typed: bool) -> bool:
    """Whether numerals that repeat are labels, by how they are written.

    They are where a number would lose something: the zero of 01067, the difference between 1.1 and
    1.10, or the type of a string in a table that is `typed`.
    """
    if not api.types.is_string_dtype(cells := sample(cells, 20_000)):
        return False
    counts = cells.value_counts()
    text, few = counts.index.astype("str"), len(counts) <= 30
    if len(counts) > len(cells) / 2 or not text.str.fullmatch(r"\d+(\.\d+)?").all():
        return False
    whole, widths = text.str.isdecimal().all(), text.str.len()
    padded = whole and text.str.match(r"0\d\d").any() and (few or widths.min() >= 5)
    common = text[(counts >= 3) & text.str.contains(r"\.\d*[1-9]")].astype(float)
    twins = few and 0 < 2 * common.duplicated().sum() < common.nunique() + 1
    return bool(padded or twins or (typed and (whole or few)))


def _is_word(label: str) -> bool:
    """Case tells apart symbols such as m and M, or Co and CO."""
    return len(label) > 2 or label.lower() in ("no", "ok")


def _spell(text: str) -> str:
    """Without what nobody sees, and without the .0 that one gap adds to a column of integers."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return re.sub(r"^([-+]?\d+)[.,]0$", r"\1", text)


def _shortest(label: str) -> str:
    number = _DECIMAL.fullmatch(label)
    return repr(float(label.replace(",", "."))).removesuffix(".0") if number else label


def _key(label: str) -> str:
    """What a label has in common with slips in its case, its final stop or its zeros."""
    label = _shortest(label).removesuffix(".") or label
    return label.lstrip("0") if label.isdecimal() else label.casefold()
