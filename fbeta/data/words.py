"""Tokenising text, and turning it into rows of tf-idf."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.runtime.arrays import Array, Matrix

MAX_WORDS = 500_000
#: Scripts that are written without spaces: Thai, Lao, Burmese, Khmer, kana and Chinese.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
#: Marks that writers may leave out: the dot of a folded İ, and Hebrew's and Arabic's vowels.
_OPTIONAL_MARKS = re.compile(
    "[\u0307\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670\ufe0f]"
)
_ASCII_WORD = re.compile(r"\w+|[$%!?]")
#: The oldest rules took each Thai, kana or Chinese character as a word.
_V1_CHAR = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_V1_WORD = re.compile(f"[{_V1_CHAR}]|(?:[^\\W{_V1_CHAR}]|[\u0900-\u0963\u0966-\u0dff])+|[$€£¥%!?]")
_CHARS_PER_WORD = 4


@cache
def _word_pattern() -> re.Pattern[str]:
    """Match letters, digits and their marks, or one symbol. `re` lacks Unicode categories."""
    kinds = {chr(code): unicodedata.category(chr(code)) for code in range(128, 0x20000)}
    marks, symbols = (
        "".join(c for c, kind in kinds.items() if kind in wanted)
        for wanted in (("Mn", "Mc"), ("So", "Sc"))
    )
    return re.compile(rf"[\w{marks}]+|[$%!?{symbols}]")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(text: str) -> list[str]:
    """Split a text into words. In a script without spaces, use n-grams of 1 to 3 characters."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    text = _OPTIONAL_MARKS.sub("", _folded(text))
    runs = _UNSPACED_RUN.findall(text)
    ngrams = [run[k : k + n] for run in runs for n in (1, 2, 3) for k in range(len(run) + 1 - n)]
    return _word_pattern().findall(_UNSPACED_RUN.sub(" ", text)) + ngrams


def _version_1_words_of(text: str) -> list[str]:
    return words_of(text) if text.isascii() else _V1_WORD.findall(_folded(text))


class _Rules(NamedTuple):
    split: Callable[[str], list[str]] = words_of
    unknown_words_count: bool = True
    pairs_count: bool = True


#: The rules by version, since a stored model keeps those that it was trained with.
RULES = {
    1: _Rules(_version_1_words_of, unknown_words_count=False, pairs_count=False),
    2: _Rules(unknown_words_count=False, pairs_count=False),
    3: _Rules(pairs_count=False),
    4: _Rules(),
}
NEWEST = max(RULES)


def _pairs(words: list[str]) -> Iterator[str]:
    return map(" ".join, itertools.pairwise(words))


def is_prose(texts: Sequence[str]) -> bool:
    """Tell whether distinct texts are sentences, rather than names or labels."""

    def length(text: str) -> float:
        unspaced = "".join(_UNSPACED_RUN.findall(text))
        return len(words_of(_UNSPACED_RUN.sub(" ", text))) + len(unspaced) / _CHARS_PER_WORD

    return len(texts) > 20 and fmean(map(length, texts[:: 1 + len(texts) // 200])) >= 6


def vocabulary(texts: Sequence[str]) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """Return the words and their inverse document frequencies, the commonest first.

    A pair of adjacent words counts as one more word if five texts share it. It has half the
    weight, since at full weight pairs drown the few words that mark a rare class.
    """
    counts, pairs = Counter[str](), Counter[str]()
    for tokens in map(words_of, texts):
        counts.update(set(tokens))
        pairs.update(set(_pairs(tokens)))
    counts.update({pair: count for pair, count in pairs.items() if count >= MIN_SUBJECTS})
    words = sorted(counts, key=lambda word: (-counts[word], word))[:MAX_WORDS]
    idf = 1 + np.log((1 + len(texts)) / (1 + np.array([counts[word] for word in words])))
    idf[[" " in word for word in words]] /= 2
    return tuple(words), tuple(idf.tolist())


def tf_idf(
    texts: Sequence[str], columns: Mapping[str, int], idf: Array, version: int = NEWEST
) -> Matrix:
    """Return rows of (1 + log count) * idf, each divided by its Euclidean norm.

    An unknown word has no column, but counts in the norm as the rarest word does. The words that
    only a left-out row has count in the same way, so new rows score as left-out rows do.
    """
    rules, width = RULES[version], len(idf)
    indices, indptr = [], [0]
    unknown: dict[str, int] = {}
    for words in map(rules.split, texts):
        indices += [
            columns[word] if word in columns else unknown.setdefault(word, width + len(unknown))
            for word in words
        ]
        if rules.pairs_count:
            indices += [index for index in map(columns.get, _pairs(words)) if index is not None]
        indptr.append(len(indices))
    shape = len(texts), width + len(unknown)
    X = sparse.csr_array((np.ones(len(indices)), np.array(indices, int), indptr), shape)
    X.sum_duplicates()
    unknown_idf = idf.max() if rules.unknown_words_count else 0.0
    weights = np.where(X.indices < width, idf.take(X.indices, mode="clip"), unknown_idf)
    X.data = (1 + np.log(X.data)) * weights
    norms = np.sqrt((X * X).sum(axis=1))
    X.data /= np.repeat(np.maximum(norms, 1e-300), np.diff(X.indptr))
    return X[:, :width] if unknown else X
