"""Callaghan and Müller-Hansen's test (2020) of how many positives can still be unread.

The latest rounds are taken for a random sample of the rows that were unread before them. A ranking
that beats chance finds more than such a sample would, so the test errs on the safe side.
"""

import numpy as np

from fbeta.runtime.arrays import Array


def most_missed(read: Array, found: Array, unread: int, confidence: float) -> int:
    """An upper bound on the positives among the ``unread``, from each round's counts."""
    from scipy.stats import hypergeom

    drawn, hits = np.cumsum(read[::-1]), np.cumsum(found[::-1])
    longest = np.diff(hits, append=np.inf) > 0  # Of the stretches with as many positives.
    drawn, hits = drawn[longest], hits[longest]
    low, high = 0, unread
    while low < high:
        missed = (low + high + 1) // 2
        p = hypergeom.cdf(hits, unread + drawn, hits + missed, drawn).min(initial=1.0)
        low, high = (missed, high) if p > 1 - confidence else (low, missed - 1)
    return low
