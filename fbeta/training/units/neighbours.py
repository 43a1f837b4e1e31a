"""Tight clusters of rows, which may be one subject's, or noisy copies."""

import numpy as np
from scipy import sparse

from fbeta.data import duplicates
from fbeta.runtime.arrays import Array, Rows
from fbeta.runtime.jit import jit_sum

#: A cluster ends where the next row is this many times further away, and holds at most such a part.
_GAP, _LARGEST = 3.0, 1 / 15
#: They count if they hold this share of a sample of rows.
_SHARE, _SAMPLE = 0.25, 32
_LEAST_ROWS, _MOST_VALUES = 40, 2e7
#: Clusters are sought within parts of so many rows, which keeps the time linear.
_PART = 8000


@jit_sum
def _root_sums(seeds: Array, X: Array) -> Array:
    """sum(sqrt|x - z|), by which copies stay near although one column tells them apart."""
    out = np.empty((len(seeds), len(X)))
    for i in range(len(seeds)):
        for j in range(len(X)):
            total = np.float32(0)
            for k in range(X.shape[1]):
                total += np.sqrt(np.float32(abs(seeds[i, k] - X[j, k])))
            out[i, j] = total
    return out


def _around(rows: Rows, seeds: Array) -> Array:
    """For each seed, a mask of the rows in its cluster."""
    if sparse.issparse(X := rows.X):
        squares = (X * X).sum(axis=1)
        D = squares[seeds, None] + squares - 2 * (X @ X[seeds].T).toarray().T
        D = np.where(1e-12 * squares.max() < D, D, 0) ** 0.25
    else:
        D = _root_sums(X[seeds], X)
    most = min(200, int(_LARGEST * len(rows)))
    near = np.sort(np.partition(D, most, axis=1)[:, : most + 1], axis=1)
    ends = near[:, 1:] > _GAP**0.5 * near[:, :-1]
    return np.where(ends, near[:, :-1], -1).max(axis=1, keepdims=True) >= D


def _parts(rows: Rows) -> list[Array]:
    """Halved again and again across random directions, which seldom part near rows."""
    rng, parts = np.random.default_rng(0), [np.arange(len(rows))]
    while len(parts[0]) > _PART:
        heights = rows.X @ rng.normal(size=rows.X.shape[1])
        parts = [
            half for part in parts for half in np.array_split(part[heights[part].argsort()], 2)
        ]
    return parts


def _clusters(rows: Rows, most: int) -> Array:
    """Each is numbered by one of its rows."""
    seeds, codes = np.random.default_rng(0).permutation(len(rows)), np.full(len(rows), -1)
    while len(free := seeds[codes[seeds] < 0][:_SAMPLE]) and (codes >= 0).sum() < most:
        for seed, members in zip(free, _around(rows, free), strict=True):
            if codes[seed] < 0 and (codes >= 0).sum() < most:
                codes[members & (codes < 0)] = codes[seed] = seed
    return codes


def clusters(rows: Rows, most: int) -> Array | None:
    """Cluster numbers for about ``most`` rows, and -1 for the rest. None unless many have one."""
    if len(rows) < _LEAST_ROWS or len(rows) * rows.width > _MOST_VALUES:
        return None
    seeds = np.random.default_rng(0).permutation(len(rows))[:_SAMPLE]
    if (_around(rows, seeds).sum(axis=1) > 1).mean() < _SHARE:
        return None
    if most < len(rows):
        codes = _clusters(rows, most)
    else:
        codes = np.empty(len(rows), int)
        for part in _parts(rows):
            codes[part] = part[_clusters(rows.take(part), len(part))]
    # On a lattice, the clusters are all the cases that there can be.
    return None if duplicates.chance(rows.take(np.unique(codes[codes >= 0]))) > 0.7 else codes
