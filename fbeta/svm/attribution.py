"""Each feature's part of a machine's decision value, against some reference rows.

Every kernel here is a function of a sum over features, D = sum(D_j). From a reference row r to a
row x, each kernel value changes by its secant's slope times the sum of the changes in D_j. So
giving each feature its own change, times that slope, shares out f(x) - f(r) exactly.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.rows import blocks
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array, Matrix
from fbeta.svm.machines import Machine


def _dense(X: Matrix, columns: Any) -> Array:
    return X[:, columns].toarray() if sparse.issparse(X) else X


def _shares(machine: Any, encoded: Matrix, X: Matrix, typical: Matrix, used: Any) -> Array:
    """By feature. X is the ``encoded`` rows as the machine embeds them."""

    def kernel(D: Array) -> Array:
        return machine.kernel.values(D, machine.theta)

    measured = machine.metric.targets(machine.vectors)
    Z = _dense(machine.vectors, used)
    metric, parts = machine.metric, machine.metric.parts
    references = metric.embed(typical)
    # Slopes need more digits than float32 has.
    starts = measured.against(references).astype(float)
    least = 1e-7 * (np.abs(starts).mean() or 1.0)
    heights, found = kernel(starts), []
    tangents = (kernel(starts + least) - heights) / least
    for run in blocks(X.shape[0], 4 * len(Z)):
        D = measured.against(X[run]).astype(float)
        K, weights, total, leaning = kernel(D), np.zeros(D.shape), 0.0, 0.0
        for r, row in enumerate(_dense(references, used)):
            progress.pulse()
            change = D - starts[r]
            slopes = np.tile(tangents[r], (len(D), 1))
            np.divide(K - heights[r], change, out=slopes, where=np.abs(change) > least)
            slopes *= machine.coef
            weights = weights + slopes
            total = total - slopes @ parts(row, Z)
            leaning = leaning + metric.leaning(encoded[run], typical[r : r + 1], Z, slopes)
        of_rows = [
            weight @ parts(row, Z)
            for weight, row in zip(weights, _dense(X[run], used), strict=True)
        ]
        shares = metric.by_feature(total + np.array(of_rows), len(used))
        found.append((shares + leaning) / len(starts))
    return np.vstack(found)


def attribute(machine: Machine, X: Matrix, references: Matrix, used: Any) -> Array:
    """For encoded rows, a column for each feature, or for sparse rows each that is ``used``.

    A cell's machine is compared with the references too, though they may lie in other cells.
    """
    found = np.zeros((X.shape[0], len(used)))
    for piece, rows, Z in machine.summands(X):
        if len(piece.coef):
            found[rows] += _shares(piece, X[rows], Z, references, used)
    return found
