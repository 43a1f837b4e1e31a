"""Each feature's part of a machine's decision value, against some reference rows.

Every kernel here is a function of a sum over features, D = sum(D_j). From a reference row r to a
row x, each kernel value changes by its secant's slope times the sum of the changes in D_j. So
giving each feature its own change, times that slope, shares out f(x) - f(r) exactly.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fbeta.kernels.gram import KernelColumns
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array, Matrix, blocks
from fbeta.runtime.jit import jit


def _dense(X: Matrix, columns: Any) -> Array:
    return X[:, columns].toarray() if sparse.issparse(X) else X


@jit
def _secants(
    D: Array, K: Array, start: Array, height: Array, tangent: Array, least: float, coef: Array
) -> Array:
    """Each coefficient times the kernel's slope from ``start`` to D; its tangent if they meet."""
    slopes = np.empty(D.shape)
    for i in range(len(D)):
        for j in range(len(coef)):
            change = D[i, j] - start[j]
            secant = (K[i, j] - height[j]) / change
            slopes[i, j] = coef[j] * (secant if abs(change) > least else tangent[j])
    return slopes


def attribute(
    columns: KernelColumns, coef: Array, vectors: Matrix, X: Matrix, typical: Matrix, used: Any
) -> Array:
    """For encoded rows X, a column for each feature, or for sparse rows each that is ``used``."""

    def kernel(D: Array) -> Array:
        return columns.kernel.values(D, columns.theta)

    metric, Z = columns.metric, _dense(vectors, used)
    embedded, references = metric.embed_new(X), metric.embed(typical)
    # Slopes need more digits than float32 has.
    starts = columns.targets.against(references).astype(float)
    least = 1e-7 * (np.abs(starts).mean() or 1.0)
    heights, found = kernel(starts), []
    tangents = (kernel(starts + least) - heights) / least
    for run in blocks(X.shape[0], 4 * len(Z)):
        D = columns.targets.against(embedded[run]).astype(float)
        K, weights, total = kernel(D), np.zeros(D.shape), 0.0
        correction: Array | float = 0.0
        for r, row in enumerate(_dense(references, used)):
            progress.pulse()
            slopes = _secants(D, K, starts[r], heights[r], tangents[r], least, coef)
            weights += slopes
            total = total - slopes @ metric.parts(row, Z)
            correction = correction + metric.pair_correction(X[run], typical[r : r + 1], Z, slopes)
        of_rows = metric.weighted_parts(_dense(embedded[run], used), Z, weights)
        found.append((metric.by_feature(total + of_rows, len(used)) + correction) / len(starts))
    return np.vstack(found)
