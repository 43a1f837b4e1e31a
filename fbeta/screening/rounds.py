"""`Screening`: what has been read, and in which round."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import InputError
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import is_number, whole
from fbeta.screening import ranking
from fbeta.screening.stopping import most_missed

_TOLD = (1, 0, -1)


class Screening:
    """Read the likeliest rows of a collection first, and know when to stop.

    Parameters
    ----------
    X : list or Series of texts, DataFrame, array or sparse matrix
    random_state : int or None
        Seeds the rows that are offered until there is a positive.

    Attributes
    ----------
    labels : ndarray
        For each row 1, 0, or -1 if it is unread.
    rounds : ndarray
        For each row, the round from 1 in which `next` offered it, or 0.
    """

    def __init__(self, X: Any, random_state: int | None = 0) -> None:
        with notices.warned(stacklevel=2):
            self._rows = ranking.as_rows(X)
        count = self._rows.shape[0]
        self.labels, self.rounds = np.full(count, -1), np.zeros(count, int)
        self._places = np.random.default_rng(random_state).permutation(count)

    def __repr__(self) -> str:
        read, found = (self.labels >= 0).sum(), (self.labels == 1).sum()
        return f"<Screening: {read:,} of {len(self.labels):,} rows read, {found:,} positive>"

    def next(self, n: int = 25) -> Array:
        """The numbers of ``n`` unread rows, the likeliest first; or of those still to be told."""
        n, unread = whole("n", n), np.flatnonzero(self.labels < 0)
        if len(waiting := unread[self.rounds[unread] > 0]) or not len(unread):
            return waiting
        merit = np.zeros(len(self.labels))
        if (self.labels == 1).any():
            with threads.limit(1):
                merit = ranking.scores(self._rows, self.labels)
        rows = unread[np.lexsort((self._places[unread], -merit[unread]))[:n]]
        self.rounds[rows] = self.rounds.max() + 1
        return rows

    def tell(self, rows: ArrayLike, labels: ArrayLike) -> Self:
        """Record labels: true or 1 for a positive, false or 0 (or -1) for another.

        Any rows may be told, such as known positives to start from, and a label may be corrected.
        """
        rows, labels = np.atleast_1d(rows), np.atleast_1d(labels)
        if rows.ndim > 1 or rows.shape != labels.shape:
            raise InputError(f"there are {rows.size} rows and {labels.size} labels: give one a row")
        if not len(rows):
            return self
        if rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < len(self.labels):
            raise InputError(f"rows must be whole numbers from 0 to {len(self.labels) - 1:,}")
        for label in labels.tolist():
            if not (isinstance(label, int | float) and label in _TOLD):
                raise InputError(f"a label must be true or false, 1 or 0, not {label!r}")
        self.labels[rows] = labels == 1
        return self

    def recall(self, confidence: float = 0.95) -> float:
        """A lower bound on the share of all positives that have been found.

        Only whole rounds of `next` are evidence, since rows of your own choice are no fair sample.
        """
        if not (is_number(confidence) and 0.5 <= confidence < 1):
            raise InputError(f"confidence must be at least 0.5 and below 1, not {confidence!r}")
        unread, positive = self.labels < 0, self.labels == 1
        _, rounds = np.unique(np.r_[0, self.rounds], return_inverse=True)
        read, found, waiting = (
            np.bincount(rounds, np.r_[0, k]) for k in (~unread, positive, unread)
        )
        counted = (waiting == 0) & (np.arange(len(read)) > 0)
        missed = most_missed(read[counted], found[counted], int(unread.sum()), confidence)
        return float(positive.sum() / (positive.sum() + missed)) if missed else 1.0
