"""What the estimate owes to tight clusters of rows, such as noisy copies or a subject's visits."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fbeta.data import twins
from fbeta.data.rows import Rows
from fbeta.data.scaling import Comparable
from fbeta.estimates.left_out import LeftOut
from fbeta.estimates.resampling import leave_out
from fbeta.kernels.base import Theta
from fbeta.kernels.distances import Targets
from fbeta.kernels.learned import Metric
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit_sum
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import BinaryProblem

#: A cluster ends where the next row is this many times further away, and holds at most such a part.
_GAP, _LARGEST = 3.0, 1 / 15
#: Clusters are looked into if this share of a sample of rows is in one.
_SHARE, _SAMPLE = 0.25, 32
_MOST_ROWS, _MOST_VALUES = 1000, 2e7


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


def _clusters(rows: Rows, seeds: Array) -> Array:
    """For each seed, a mask of the rows in its cluster."""
    if sparse.issparse(X := rows.X):
        D = Targets("sqeuclidean", X[seeds]).against(X).T ** 0.25
    else:
        D = _root_sums(X[seeds], X)
    most = min(200, int(_LARGEST * len(rows)))
    near = np.sort(np.partition(D, most, axis=1)[:, : most + 1], axis=1)
    ends = near[:, 1:] > _GAP**0.5 * near[:, :-1]
    return np.where(ends, near[:, :-1], -1).max(axis=1, keepdims=True) >= D


def without_clusters(problem: BinaryProblem, theta: Theta) -> tuple[float, float] | None:
    """A sample's F-beta when rows are left out alone and with their clusters, if many have one."""
    n = len(problem)
    if problem.kernel.measure == "given" or n < 40 or n * problem.rows.width > _MOST_VALUES:
        return None
    seeds, view = np.random.default_rng(0).permutation(n), problem.rows
    if isinstance(metric := view.scaler, Metric):  # It makes clusters itself, where they are real.
        view = Rows(
            view.source, view.index, Comparable.fit(view.source, view.index, metric.basis.coded)
        )
    if (_clusters(view, seeds[:_SAMPLE]).sum(axis=1) > 1).mean() < _SHARE:
        return None
    groups = np.full(n, -1)
    while len(free := seeds[groups[seeds] < 0][:_SAMPLE]) and (groups >= 0).sum() < _MOST_ROWS:
        for seed, members in zip(free, _clusters(view, free), strict=True):
            if groups[seed] < 0 and (groups >= 0).sum() < _MOST_ROWS:
                groups[members & (groups < 0)] = groups[seed] = seed
    rows = np.flatnonzero(groups >= 0)
    _, firsts, groups = np.unique(groups[rows], return_index=True, return_inverse=True)
    if np.ptp(problem.y[rows]) == 0 or twins.chance(view.take(rows[firsts])) > 0.7:
        return None  # The clusters are all the cases that there can be.
    # Declared groups may be finer than the clusters, or cut across them.
    alone, together = problem.take(rows), replace(problem.take(rows), groups=groups)
    found = [_fbeta(leave_out(DualFit(one, theta))) for one in (alone, together)]
    return found[0], found[1]


def _fbeta(left_out: LeftOut) -> float:
    return left_out.scores(left_out.best_threshold()).fbeta
