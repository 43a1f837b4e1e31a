"""When two values are the same: if rounding, or a cast to float32, could have parted them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.rows import as_dense, blocks, stored_width
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy

#: Values that are the same differ by at most this share of their column's spread.
RADIUS = 1e-3
#: What rounding to two places can do.
_ROUNDING = 0.00501
_SAMPLED, _PROJECTIONS = 2000, 4


def resolution_of(X: Matrix) -> Array:
    """For each column, `RADIUS` times its spread. The columns of a sparse X share one.

    The spread is that of its different values, which neither outliers nor a common value sway.
    """
    X = X.data[:, None] if sparse.issparse(X) else X
    if not len(X):
        return np.zeros(X.shape[1])
    values = np.sort(np.array(X[:: 1 + len(X) // _SAMPLED], float), axis=0)
    values[1:][values[1:] == values[:-1]] = np.nan
    values.sort(axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
    low, high = np.nan_to_num(
        np.take_along_axis(values, np.array([last // 4, last - last // 4]), 0)
    )
    return RADIUS * np.where(high > low, high - low, np.abs(high))


def resolution_near(value: float, column: Array) -> float:
    """For one value of a column: fine enough to part it from the others, down to six places."""
    gap = np.abs(column - value).min(where=np.abs(column - value) > 0, initial=np.inf)
    least = 1e-6 + np.finfo(np.float32).eps * abs(value)
    return float(np.fmin(resolution_of(column[:, None])[0], max(gap / 4, least)))


def tolerance(value: Any, resolution: Any) -> Array:
    """How far from ``value`` another may be, and still be the same."""
    return np.fmin(resolution, _ROUNDING + np.finfo(np.float32).eps * np.abs(value))


def same(values: Array, value: Any, resolution: Any) -> Array:
    """Element by element. One missing value is the same as another."""
    near = np.abs(values - value) <= tolerance(value, resolution)
    return near | (np.isnan(values) & np.isnan(value))


@dataclass(frozen=True, eq=False)
class KnownRows:
    """Rows among which others can be found, if all their values are the `same`."""

    rows: Matrix
    resolution: Array

    @lazy
    def _directions(self) -> Matrix:
        rows, draw = self.rows, np.random.default_rng(0).normal
        used = np.unique(rows.indices) if sparse.issparse(rows) else np.arange(rows.shape[1])
        spread = resolution_of(rows)
        directions = draw(size=(len(used), _PROJECTIONS)) / np.where(spread, spread, 1)[:, None]
        if not sparse.issparse(rows):
            return directions
        places = np.repeat(used, _PROJECTIONS), np.tile(np.arange(_PROJECTIONS), len(used))
        return sparse.csr_array((directions.ravel(), places), (rows.shape[1], _PROJECTIONS))

    def _projected(self, X: Matrix) -> Array:
        X = X if sparse.issparse(X) else np.nan_to_num(X, nan=-np.pi)
        return np.clip(as_dense(X @ self._directions), -1e150, 1e150)

    @lazy
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._projected(self.rows))

    def find(self, X: Matrix) -> Array:
        """The place of each row of X, or -1."""
        is_sparse = sparse.issparse(self.rows)
        X = sparse.csr_array(X) if is_sparse else np.asarray(as_dense(X), float)
        nearest = self._tree.query(self._projected(X))[1]
        if is_sparse:
            gaps = abs(X - self.rows[nearest]).max(axis=1).toarray().ravel()
            return np.where(same(gaps, 0.0, self.resolution), nearest, -1)
        return np.where(same(X, self.rows[nearest], self.resolution).all(axis=1), nearest, -1)


def occur_in(rows: Matrix, X: Matrix) -> Array:
    """A mask of the ``rows`` that X has too."""
    found, resolution = np.zeros(rows.shape[0], bool), resolution_of(X)
    for part in blocks(X.shape[0], stored_width(X)):
        found |= KnownRows(X[part], resolution).find(rows) >= 0
    return found
