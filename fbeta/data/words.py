"""From raw text to tf-idf rows."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import Array, Matrix

MOST_WORDS = 500_000
#: Scripts that are written without spaces, in which each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
#: The vowel signs of Indian scripts are no letters to a regular expression.
_WORD = re.compile(f"[{_UNSPACED}]|(?:[^\\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+|[$€£¥%!?]")
_ASCII_WORD = re.compile(r"\w+|[$%!?]")


def words_of(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def is_prose(texts: Sequence[str]) -> bool:
    """Whether different texts are sentences, and not names or labels."""
    return len(texts) > 20 and fmean(len(words_of(text)) for text in texts[:200]) >= 6


def vocabulary(texts: Sequence[str]) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """The words, the commonest first, and the inverse document frequency of each."""
    counts = Counter(itertools.chain.from_iterable(set(words_of(text)) for text in texts))
    words = sorted(counts, key=lambda word: (-counts[word], word))[:MOST_WORDS]
    rarity = 1 + np.log((1 + len(texts)) / (1 + np.array([counts[word] for word in words])))
    return tuple(words), tuple(rarity.tolist())


def tf_idf(texts: Sequence[str], places: Mapping[str, int], rarity: Array) -> Matrix:
    """(1 + log count) times rarity, in rows of length 1. Unknown words are passed over."""
    found, ends = [], [0]
    for text in texts:
        found += [place for place in map(places.get, words_of(text)) if place is not None]
        ends.append(len(found))
    X = sparse.csr_array(
        (np.ones(len(found)), np.array(found, int), ends), (len(texts), len(rarity))
    )
    X.sum_duplicates()
    X.data = (1 + np.log(X.data)) * rarity[X.indices]
    X.data /= np.repeat(np.sqrt((X * X).sum(axis=1)), np.diff(X.indptr))
    return X
