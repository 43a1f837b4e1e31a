"""What a row's nearest neighbours give away: tight clusters, and rows made by interpolation."""

import numpy as np
from scipy import sparse

from fbeta.data.rows import Rows
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit_sum
from fbeta.units import duplicates

#: A cluster ends where the next row is this many times further away, and holds at most such a part.
_GAP, _LARGEST = 3.0, 1 / 15
#: Either pattern counts if it holds for this share of a sample of rows.
_SHARE, _SAMPLE = 0.25, 32
_LEAST_ROWS, _MOST_VALUES = 40, 2e7
#: The ends of a row's line are looked for among so many neighbours.
_ENDS = 20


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


def clusters(rows: Rows, most: int) -> Array | None:
    """Cluster numbers for about ``most`` rows, and -1 for the rest. None unless many have one."""
    if len(rows) < _LEAST_ROWS or len(rows) * rows.width > _MOST_VALUES:
        return None
    seeds = np.random.default_rng(0).permutation(len(rows))
    if (_around(rows, seeds[:_SAMPLE]).sum(axis=1) > 1).mean() < _SHARE:
        return None
    codes = np.full(len(rows), -1)
    while len(free := seeds[codes[seeds] < 0][:_SAMPLE]) and (codes >= 0).sum() < most:
        for seed, members in zip(free, _around(rows, free), strict=True):
            if codes[seed] < 0 and (codes >= 0).sum() < most:
                codes[members & (codes < 0)] = codes[seed] = seed
    # On a lattice, the clusters are all the cases that there can be.
    return None if duplicates.chance(rows.take(np.unique(codes[codes >= 0]))) > 0.7 else codes


@jit_sum
def _share_between(X: Array, seeds: Array, cosine: float) -> float:
    """The share of the seeds that have two near rows in opposite directions."""
    found, squares = 0, np.empty(len(X))
    ways = np.empty((_ENDS, X.shape[1]))
    for seed in seeds:
        shared = np.zeros(X.shape[1])
        for j in range(len(X)):
            total = 0.0
            for k in range(X.shape[1]):
                total += (X[j, k] - X[seed, k]) ** 2
                shared[k] += X[j, k] == X[seed, k]
            squares[j] = total if total > 1e-12 else 1e300
        if (shared == 1).sum() < 2:  # Rows on a grid share their values with others.
            continue
        least = 0.0
        for a in range(min(_ENDS, len(X))):
            near = squares.argmin()
            for k in range(X.shape[1]):
                ways[a, k] = (X[near, k] - X[seed, k]) / np.sqrt(squares[near])
            squares[near] = 1e300
            for b in range(a):
                total = 0.0
                for k in range(X.shape[1]):
                    total += ways[a, k] * ways[b, k]
                least = min(least, total)
        found += least < -cosine
    return found / len(seeds)


def interpolated(X: Array, members: Array) -> float:
    """The share of a class that lies on lines between its other rows, as SMOTE's rows do.

    0 unless that is common, and far commoner than among the other rows.
    """
    spread = X.std(axis=0)
    # Rows often agree in a column of few values, so it would not make a line any less likely.
    levels = (np.diff(np.sort(X[:: 1 + len(X) // _SAMPLE], axis=0), axis=0) > 0).sum(axis=0)
    varying = np.flatnonzero(levels > _LEAST_ROWS // 2)
    if len(varying) < 2 or min(members.sum(), (~members).sum()) < _LEAST_ROWS // 2:
        return 0.0
    # An angle that chance gives to one pair in 10,000, but no wider than rounding needs.
    cosine = np.cos(min(0.05, 1e-4 ** (1 / (len(varying) - 1))))

    def share(rows: Array) -> float:
        points = np.ascontiguousarray(X[rows][:, varying] / spread[varying])
        return _share_between(
            points, np.linspace(0, len(points) - 1, _SAMPLE // 2).astype(int), cosine
        )

    found = share(members)
    return found if found >= _SHARE and found > 4 * share(~members) else 0.0
