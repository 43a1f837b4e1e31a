"""Each feature's part of a machine's decision value, against some reference rows.

Every kernel here is a function of a sum over features, D = sum(D_j). From a reference row r to a
row x, each kernel value changes by its secant's slope times the sum of the changes in D_j. So
giving each feature its own change, times that slope, shares out f(x) - f(r) exactly.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.rows import blocks
from fbeta.kernels.gram import KernelColumns
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array, Matrix


def _dense(X: Matrix, columns: Any) -> Array:
    return X[:, columns].toarray() if sparse.issparse(X) else X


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
            change = D - starts[r]
            slopes = np.tile(tangents[r], (len(D), 1))
            np.divide(K - heights[r], change, out=slopes, where=np.abs(change) > least)
            slopes *= coef
            weights = weights + slopes
            total = total - slopes @ metric.parts(row, Z)
            correction = correction + metric.pair_correction(X[run], typical[r : r + 1], Z, slopes)
        pairs = zip(weights, _dense(embedded[run], used), strict=True)
        of_rows = np.array([weight @ metric.parts(row, Z) for weight, row in pairs])
        found.append((metric.by_feature(total + of_rows, len(used)) + correction) / len(starts))
    return np.vstack(found)
