"""`Screening`: what has been read, and in which round."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import InputError
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import is_number, whole
from fbeta.screening import ranking
from fbeta.screening.stopping import is_dry, largest_total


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
            self._rows = ranking.as_rows(X)
        count = self._rows.shape[0]
        self.labels, self.rounds = np.full(count, -1), np.zeros(count, int)
        self._places = np.random.default_rng(random_state).permutation(count)

    @cached_property
    def pools(self) -> Array:
        """For each row of a random sample, the number of rows that it was drawn from, or else 0."""
        return np.zeros_like(self.rounds)

    def __repr__(self) -> str:
        read, found = (self.labels >= 0).sum(), (self.labels == 1).sum()
        return f"<Screening: {read:,} of {len(self.labels):,} rows read, {found:,} positive>"

    def _by_round(self, *counts: Array) -> list[Array]:
        """The sum of each array over the rows of each round, in the order of the rounds."""
        _, rounds = np.unique(np.r_[0, self.rounds], return_inverse=True)
        return [np.bincount(rounds, np.r_[0, count])[1:] for count in counts]

    def next(self, n: int = 25) -> Array:
        """The numbers of ``n`` unread rows, or of those that were offered and are not yet told.

        They are the likeliest rows, or a random sample once ranking has stopped finding positives.
        """
        n, unread = whole("n", n), np.flatnonzero(self.labels < 0)
        if len(waiting := unread[self.rounds[unread] > 0]) or not len(unread):
            return waiting
        positive, number = self.labels == 1, self.rounds.max() + 1
        ranked, hits = self._by_round(self.pools == 0, positive)
        dry = is_dry(ranked[ranked > 0], hits[ranked > 0], int(positive.sum()), len(unread))
        # A positive in a sample may be of a new kind, so ranking then gets another round.
        if dry and (ranked[-1] or not hits[-1]):
            # Each round has its own seed, so that its sample is independent of earlier rounds.
            rng = np.random.default_rng([number, *self._places[:8]])
            rows, pool = rng.permutation(unread)[:n], len(unread)
        else:
            merit = np.zeros(len(self.labels))
            if positive.any():
                with threads.limit(1):
                    merit = ranking.scores(self._rows, self.labels)
            rows, pool = unread[np.lexsort((self._places[unread], -merit[unread]))[:n]], 0
        self.rounds[rows], self.pools[rows] = number, pool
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
        unread, own, sampled = self.labels < 0, self.rounds == 0, self.pools > 0
        found = int((self.labels == 1).sum())
        # The worst is assumed: an offered row is positive until it is told, and the positives that
        # were never offered were all found before the first sample.
        read, hits, drawn, pools = self._by_round(~own, self.labels != 0, sampled, self.pools)
        before = (self.labels[own] == 1).sum() + np.cumsum(hits) - hits
        pools = pools / np.maximum(drawn, 1)
        # A sample is no evidence about rows that were added to the collection after it was drawn.
        fair = pools >= (unread & own).sum() + np.cumsum(read[::-1])[::-1]
        totals = range(found, found + int(unread.sum()) + 1)
        most = largest_total(
            drawn[fair] / pools[fair], hits[fair], before[fair], totals, confidence
        )
        return found / most if most else float(not unread.any())
