"""From raw text to tf-idf rows."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from statistics import fmean

import numpy as np
from scipy import sparse

from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.runtime.arrays import Array, Matrix

MOST_WORDS = 500_000
#: Scripts that are written without spaces: Thai, Lao, Burmese, Khmer, kana and Chinese.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_RUN = re.compile(f"[{_UNSPACED}]+")
#: Marks that writers may leave out: the dot of a folded İ, and Hebrew's and Arabic's vowels.
_OPTIONAL = re.compile(
    "[\u0307\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670\ufe0f]"
)
_ASCII_WORD = re.compile(r"\w+|[$%!?]")
_SINGLY = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_FIRST_WORD = re.compile(f"[{_SINGLY}]|(?:[^\\W{_SINGLY}]|[\u0900-\u0963\u0966-\u0dff])+|[$€£¥%!?]")
#: So many characters of an unspaced script are about one word.
_WORD_LENGTH = 4


@cache
def _word() -> re.Pattern[str]:
    """Letters, digits and their marks, or one symbol or emoji. `re` knows no categories."""
    kinds = {chr(code): unicodedata.category(chr(code)) for code in range(128, 0x20000)}
    marks, symbols = (
        "".join(c for c, kind in kinds.items() if kind in wanted)
        for wanted in (("Mn", "Mc"), ("So", "Sc"))
    )
    return re.compile(rf"[\w{marks}]+|[$%!?{symbols}]")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(text: str) -> list[str]:
    """In a script without spaces, every run of one to three characters counts as a word."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    text = _OPTIONAL.sub("", _folded(text))
    runs = [
        run[k : k + n]
        for run in _RUN.findall(text)
        for n in (1, 2, 3)
        for k in range(len(run) + 1 - n)
    ]
    return _word().findall(_RUN.sub(" ", text)) + runs


def _first_words_of(text: str) -> list[str]:
    return words_of(text) if text.isascii() else _FIRST_WORD.findall(_folded(text))


#: A stored model keeps the rules that it was trained with.
RULES, NEWEST = {1: _first_words_of, 2: words_of, 3: words_of, 4: words_of}, 4
#: The first rules by which unknown words count in the length of a row, and by which pairs count.
_WHOLE_LENGTH, _PAIRS = 3, 4


def _pairs(words: list[str]) -> Iterator[str]:
    return map(" ".join, itertools.pairwise(words))


def is_prose(texts: Sequence[str]) -> bool:
    """Whether different texts are sentences, and not names or labels."""

    def length(text: str) -> float:
        return len(words_of(_RUN.sub(" ", text))) + len("".join(_RUN.findall(text))) / _WORD_LENGTH

    return len(texts) > 20 and fmean(map(length, texts[:: 1 + len(texts) // 200])) >= 6


def vocabulary(texts: Sequence[str]) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """The words and their inverse document frequencies, the commonest first.

    A pair of adjacent words counts as one more word if five texts share it. It has half the
    weight, since at full weight pairs drown the few words that mark a rare class.
    """
    counts, pairs = Counter[str](), Counter[str]()
    for own in map(words_of, texts):
        counts.update(set(own))
        pairs.update(set(_pairs(own)))
    counts.update({pair: count for pair, count in pairs.items() if count >= MIN_SUBJECTS})
    words = sorted(counts, key=lambda word: (-counts[word], word))[:MOST_WORDS]
    rarity = 1 + np.log((1 + len(texts)) / (1 + np.array([counts[word] for word in words])))
    rarity[[" " in word for word in words]] /= 2
    return tuple(words), tuple(rarity.tolist())


def tf_idf(
    texts: Sequence[str], places: Mapping[str, int], rarity: Array, rules: int = NEWEST
) -> Matrix:
    """(1 + log count) times rarity, over the row's length.

    An unknown word has no column, but counts in the length as the rarest does. That is how a
    left-out row's own words count, and without it new rows would score further out than those.
    """
    found, ends, width = [], [0], len(rarity)
    unknown: dict[str, int] = {}
    for own in map(RULES[rules], texts):
        found += [
            places[word] if word in places else unknown.setdefault(word, width + len(unknown))
            for word in own
        ]
        if rules >= _PAIRS:
            found += [place for place in map(places.get, _pairs(own)) if place is not None]
        ends.append(len(found))
    shape = len(texts), width + len(unknown)
    X = sparse.csr_array((np.ones(len(found)), np.array(found, int), ends), shape)
    X.sum_duplicates()
    rarest = rarity.max() if rules >= _WHOLE_LENGTH else 0.0
    X.data = (1 + np.log(X.data)) * np.where(
        X.indices < width, rarity.take(X.indices, mode="clip"), rarest
    )
    lengths = np.sqrt((X * X).sum(axis=1))
    X.data /= np.repeat(np.maximum(lengths, 1e-300), np.diff(X.indptr))
    return X[:, :width] if unknown else X
