"""When two values count as the same, since rounding or a cast to float32 explains their gap."""

from typing import Any

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import SAMPLE_ROWS, Array, Matrix

#: Values that are the same differ by at most this share of their column's spread.
RADIUS = 1e-3
_ERROR_OF_TWO_DECIMALS = 0.00501


def resolution_of(X: Matrix) -> Array:
    """For each column, `RADIUS` times its spread. The columns of a sparse X share one value.

    The spread is the interquartile range of the distinct values, which resists both outliers and
    a very common value.
    """
    X = X.data[:, None] if sparse.issparse(X) else X
    if not len(X):
        return np.zeros(X.shape[1])
    values = np.sort(np.array(X[:: 1 + len(X) // SAMPLE_ROWS], float), axis=0)
    values[1:][values[1:] == values[:-1]] = np.nan
    values.sort(axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
    quartiles = np.array([last // 4, last - last // 4])
    low, high = np.nan_to_num(np.take_along_axis(values, quartiles, 0))
    return RADIUS * np.where(high > low, high - low, np.abs(high))


def resolution_near(value: float, column: Array) -> float:
    """A resolution that separates one value from the column's others, down to six decimals."""
    gap = np.abs(column - value).min(where=np.abs(column - value) > 0, initial=np.inf)
    least = 1e-6 + np.finfo(np.float32).eps * abs(value)
    return float(np.fmin(resolution_of(column[:, None])[0], max(gap / 4, least)))


def tolerance(value: Any, resolution: Any) -> Array:
    """How far from ``value`` another may be, and still be the same."""
    return np.fmin(resolution, _ERROR_OF_TWO_DECIMALS + np.finfo(np.float32).eps * np.abs(value))


def same(values: Array, value: Any, resolution: Any) -> Array:
    """Compare element by element, within the `tolerance`. NaN is the same as NaN."""
    near = np.abs(values - value) <= tolerance(value, resolution)
    return near | (np.isnan(values) & np.isnan(value))
