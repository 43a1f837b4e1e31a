"""Finding nearly all positives of a collection, while reading few of its rows.

A linear SVM ranks the unread rows. Once that finds few positives, rows are sampled at random, and
these samples bound the total number of positives as follows.

Suppose that M positives are unread, and a round draws a share f of the unread rows at random. For
0 < r < 1, its count k of positives has E[r^k] <= (1 - f (1 - r))^M (Hoeffding 1963, theorem 4). So
the product of r^k / (1 - f (1 - r))^M over the random rounds is a supermartingale, whatever was
read between them. By Ville's inequality, the chance that it ever reaches 1 / (1 - confidence) is at
most 1 - confidence, and a total for which it does is rejected. This is a confidence sequence, as in
Waudby-Smith and Ramdas (2020).
"""

import re
import sys
from bisect import bisect_left
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import logsumexp

from fbeta.data.encoding import INDICATORS
from fbeta.data.frames import is_frame, names_of, series_of, spelled
from fbeta.data.schema import as_input, fit_schema
from fbeta.data.table import Origin, Table
from fbeta.data.words import words_of
from fbeta.errors import InputError
from fbeta.kernels.fixed import Linear
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.kernels.scaling import Scaler
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array, Matrix, Rows
from fbeta.runtime.checks import is_number, whole
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.sparse import SparseFit

#: The product grows fastest if r times M positives are really unread, so several r are averaged.
_RATIOS = np.array([[0.05], [0.2], [0.5]])
#: Ranking stops when, at its latest rate, the unread rows would add under this share of positives.
_MIN_RANKING_GAIN = 0.1
_RANKER_C = 1.0
#: The ranker treats the unread rows as negatives, whose weights add up to this.
_TOTAL_UNREAD_WEIGHT = 100
#: The names of titles and abstracts in the exports of bibliographic databases.
_TITLE_OR_ABSTRACT = re.compile(
    r"(article |document |primary_)?title|ti|(?P<abstract>abstract( note)?|ab)", re.IGNORECASE
)
# Older pickles look for `Screening` in this submodule.
sys.modules[f"{__name__}.rounds"] = sys.modules[__name__]


def _ranking_finds_few(read: Array, hits: Array, found: int, unread: int) -> bool:
    """``read`` and ``hits`` count the rows and the positives of each ranked round."""
    # Judge by the fewest latest rounds in which the minimum rate would give one positive.
    allowed = np.cumsum(read[::-1]) * _MIN_RANKING_GAIN * found / unread
    return bool((np.cumsum(hits[::-1]) <= allowed)[allowed >= 1][:1].any())


def largest_total(
    shares: Array, hits: Array, before: Array, totals: range, confidence: float
) -> int:
    """Return the largest of the possible ``totals`` of positives that is not rejected.

    Each random round drew a share of the unread rows, and had ``hits`` positives. ``before`` is the
    number of positives that had been found until then.
    """
    slopes = -np.log1p(-shares * (1 - _RATIOS))

    def is_rejected(total: int) -> bool:
        logs = np.cumsum(hits * np.log(_RATIOS) + (total - before) * slopes, axis=1)
        return bool((logsumexp(logs, axis=0) >= np.log(len(_RATIOS) / (1 - confidence))).any())

    return totals[bisect_left(totals, True, lo=1, key=is_rejected) - 1]


def _is_prose(texts: list[str]) -> bool:
    """Whether the cells are phrases that mostly differ, and are not lists of names."""
    sample = texts[:: 1 + len(texts) // 200]
    filled = [text for text in sample if text.strip()]
    tokens = [token for text in filled for token in text.split() if any(map(str.isalpha, token))]
    # Scripts without spaces have several words in a token.
    count = sum(1 if token.isascii() else len(words_of(token)) for token in tokens)
    separators = sum(token.endswith((",", ";", ".")) for token in tokens)
    return count >= 3 * max(len(sample), separators) and 2 * len(set(filled)) > len(filled)


def _prose(X: Any) -> list[str]:
    """Join each row's columns of prose into one text. The list is empty if there are none."""
    if isinstance(X, Table):
        pairs = zip(X.names, X.columns, strict=True)
    elif is_frame(X):
        pairs = zip(map(str, names_of(X)), map(np.asarray, series_of(X)), strict=True)
    else:
        return []
    columns = [
        (name, texts)
        for name, values in pairs
        if values.dtype.kind in "OU" and any(texts := [*map(spelled, values)])
    ]
    named = {name: match for name, _ in columns if (match := _TITLE_OR_ABSTRACT.fullmatch(name))}
    if isinstance(X, Table) and X.texts:
        chosen = [texts for name, texts in columns if name in X.texts]
    elif any(match["abstract"] for match in named.values()):
        chosen = [texts for name, texts in columns if name in named]
    else:
        chosen = [texts for _, texts in columns if _is_prose(texts)]
    return [" ".join(cells) for cells in zip(*chosen, strict=True)]


def as_rows(given: Any) -> Matrix:
    """Encode the prose, or else the other columns, as sparse rows of about unit length."""
    X = as_input(_prose(given) or given, False)
    rows = np.arange(X.shape[0])
    X = fit_schema(X, rows, np.zeros_like(rows), Origin(), INDICATORS)[1]
    X = sparse.csr_array(X if sparse.issparse(X) else Scaler.fit("standard", X, rows)(X))
    return X / (np.sqrt((X.data**2).sum() / len(rows)) or 1.0)


def ranking_scores(X: Matrix, labels: Array) -> Array:
    """Score every row with a class-balanced SVM. ``labels`` are 1, 0, or -1 for an unread row."""
    positive = labels == 1
    weight = np.where(labels < 0, min(1.0, _TOTAL_UNREAD_WEIGHT / (labels < 0).sum()), 1.0)
    weight[positive] = weight[~positive].sum() / positive.sum()
    rows, y = Rows(X, np.arange(len(labels))), np.where(positive, 1.0, -1.0)
    problem = BinaryProblem(rows, y, weight, Linear(), Scaled("dot"), 1.0)
    return SparseFit(problem, {"C": _RANKER_C}).refit(np.ones(len(y), bool))


class Screening:
    """Read the likeliest rows of a collection first, and know when to stop.

    Parameters
    ----------
    X : list or Series of texts, DataFrame, array or sparse matrix
    random_state : int or None
        Seeds the rows that are offered at random.

    Attributes
    ----------
    labels : ndarray
        For each row 1, 0, or -1 if it is unread.
    rounds : ndarray
        For each row, the round from 1 in which `next` offered it, or 0.
    """

    def __init__(self, X: Any, random_state: int | None = 0) -> None:
        with notices.warned(stacklevel=2):
            self._rows = as_rows(X)
        count = self._rows.shape[0]
        self.labels, self.rounds = np.full(count, -1), np.zeros(count, int)
        # A random order of the rows, which breaks ties.
        self._places = np.random.default_rng(random_state).permutation(count)

    @cached_property
    def pools(self) -> Array:
        """For each row of a random sample, the number of rows that it was drawn from, or else 0."""
        return np.zeros_like(self.rounds)

    def __repr__(self) -> str:
        read, found = (self.labels >= 0).sum(), (self.labels == 1).sum()
        return f"<Screening: {read:,} of {len(self.labels):,} rows read, {found:,} positive>"

    def _by_round(self, *counts: Array) -> list[Array]:
        """Sum each array over the rows of each round, in the order of the rounds."""
        _, rounds = np.unique(np.r_[0, self.rounds], return_inverse=True)
        return [np.bincount(rounds, np.r_[0, count])[1:] for count in counts]

    def next(self, n: int = 25) -> Array:
        """Return the indices of ``n`` unread rows, or of the offered rows that still lack labels.

        They are the likeliest rows, or a random sample once ranking has stopped finding positives.
        """
        n, unread = whole("n", n), np.flatnonzero(self.labels < 0)
        if len(waiting := unread[self.rounds[unread] > 0]) or not len(unread):
            return waiting
        positive, number = self.labels == 1, self.rounds.max() + 1
        ranked, hits = self._by_round(self.pools == 0, positive)
        finds_few = _ranking_finds_few(
            ranked[ranked > 0], hits[ranked > 0], int(positive.sum()), len(unread)
        )
        # A positive in a sample may be of a new kind, so ranking then gets another round.
        if finds_few and (ranked[-1] or not hits[-1]):
            # Each round has its own seed, so that its sample is independent of earlier rounds.
            rng = np.random.default_rng([number, *self._places[:8]])
            rows, pool = rng.permutation(unread)[:n], len(unread)
        else:
            scores = np.zeros(len(self.labels))
            if positive.any():
                with threads.limit(1):
                    scores = ranking_scores(self._rows, self.labels)
            rows, pool = unread[np.lexsort((self._places[unread], -scores[unread]))[:n]], 0
        self.rounds[rows], self.pools[rows] = number, pool
        return rows

    def tell(self, rows: ArrayLike, labels: ArrayLike) -> Self:
        """Record labels: true or 1 for a positive, false or 0 (or -1) for another.

        Any rows may be told, such as known positives to start from, and a label may be corrected.
        """
        rows, labels = np.atleast_1d(rows), np.atleast_1d(labels)
        if rows.ndim > 1 or rows.shape != labels.shape:
            raise InputError(
                f"there are {rows.size} rows and {labels.size} labels: give one for each"
            )
        if not len(rows):
            return self
        if rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < len(self.labels):
            raise InputError(f"rows must be whole numbers from 0 to {len(self.labels) - 1:,}")
        for label in labels.tolist():
            if not (isinstance(label, int | float) and label in (1, 0, -1)):
                raise InputError(f"a label must be true or false, 1 or 0, not {label!r}")
        if {0, -1} <= set(labels.tolist()):
            raise InputError("the labels have both 0 and -1: tell only the rows that were read")
        self.labels[rows] = labels == 1
        return self

    def recall(self, confidence: float = 0.95) -> float:
        """A lower bound on the share of all positives that have been found.

        It rests only on the random samples that `next` offered, so it holds however poor the
        ranking is. It may be asked after every round.
        """
        if not (is_number(confidence) and 0.5 <= confidence < 1):
            raise InputError(f"confidence must be at least 0.5 and below 1, not {confidence!r}")
        unread, offered, sampled = self.labels < 0, self.rounds > 0, self.pools > 0
        found = int((self.labels == 1).sum())
        # The worst is assumed: an offered row is positive until it is told, and the positives that
        # were never offered were all found before the first sample.
        read, hits, drawn, pools = self._by_round(offered, self.labels != 0, sampled, self.pools)
        before = (self.labels[~offered] == 1).sum() + np.cumsum(hits) - hits
        pools = pools / np.maximum(drawn, 1)
        # A sample is no evidence about rows that were added to the collection after it was drawn.
        unread_then = (unread & ~offered).sum() + np.cumsum(read[::-1])[::-1]
        valid = pools >= unread_then
        totals = range(found, found + int(unread.sum()) + 1)
        shares = drawn[valid] / pools[valid]
        most = largest_total(shares, hits[valid], before[valid], totals, confidence)
        return found / most if most else float(not unread.any())
