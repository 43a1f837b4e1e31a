"""Finding the stored row that a new row equals, up to rounding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.duplicates import PROJECTIONS
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array, Matrix, as_dense, blocks, stored_width
from fbeta.runtime.tolerance import resolution_of, same


@dataclass(frozen=True, eq=False)
class KnownRows:
    """An index that finds the stored row that a new row equals up to rounding."""

    rows: Matrix
    resolution: Array

    @lazy
    def _directions(self) -> Matrix:
        rows = self.rows
        used = np.unique(rows.indices) if sparse.issparse(rows) else np.arange(rows.shape[1])
        spread = resolution_of(rows)
        directions = np.random.default_rng(0).normal(size=(len(used), PROJECTIONS))
        directions /= np.where(spread, spread, 1)[:, None]
        if not sparse.issparse(rows):
            return directions
        i, j = np.indices(directions.shape).reshape(2, -1)
        shape = rows.shape[1], PROJECTIONS
        return sparse.csr_array((directions.ravel(), (used[i], j)), shape)

    def _projected(self, X: Matrix) -> Array:
        X = X if sparse.issparse(X) else np.nan_to_num(X, nan=-np.pi)
        return np.clip(as_dense(X @ self._directions), -1e150, 1e150)

    @lazy
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._projected(self.rows))

    def find(self, X: Matrix) -> Array:
        """Return the index of the stored row that each row of X equals, or -1."""
        is_sparse = sparse.issparse(self.rows)
        X = sparse.csr_array(X) if is_sparse else np.asarray(as_dense(X), float)
        nearest = self._tree.query(self._projected(X))[1]
        if is_sparse:
            gaps = abs(X - self.rows[nearest]).max(axis=1).toarray().ravel()
            return np.where(same(gaps, 0.0, self.resolution), nearest, -1)
        return np.where(same(X, self.rows[nearest], self.resolution).all(axis=1), nearest, -1)


def occur_in(rows: Matrix, X: Matrix) -> Array:
    """Return a mask of the ``rows`` that also occur in X."""
    found, resolution = np.zeros(rows.shape[0], bool), resolution_of(X)
    for part in blocks(X.shape[0], stored_width(X)):
        found |= KnownRows(X[part], resolution).find(rows) >= 0
    return found
