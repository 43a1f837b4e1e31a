"""Finding rows among known ones, up to rounding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import Array, Matrix, as_dense, blocks, stored_width
from fbeta.runtime.lazy import lazy
from fbeta.runtime.tolerance import resolution_of, same

_PROJECTIONS = 4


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
