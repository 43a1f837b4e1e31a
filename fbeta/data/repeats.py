"""Rows that a model knows by heart."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from fbeta.data.rows import blocks, stored_width
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy


def _keys(X: Matrix) -> list[bytes]:
    """Equal for rows that are equal, whether they are sparse or dense."""
    X = sparse.csr_array(X).sorted_indices()
    entries = np.column_stack([X.indices, np.nan_to_num(X.data.astype(float), nan=np.inf)])
    return [entries[low:high].tobytes() for low, high in pairwise(X.indptr.tolist())]


def occur_in(rows: Matrix, X: Matrix) -> Array:
    """A mask of the ``rows`` that X has too."""
    keys = _keys(rows)
    parts = (set(keys).intersection(_keys(X[k])) for k in blocks(X.shape[0], stored_width(X)))
    found = set().union(*parts)
    return np.array([key in found for key in keys])


@dataclass(frozen=True, eq=False)
class Repeats:
    """Encoded ``rows``, and the decision ``values`` that they get in place of the SVM's."""

    rows: Matrix
    values: Array

    @lazy
    def _by_key(self) -> dict[bytes, float]:
        return dict(zip(_keys(self.rows), self.values.tolist(), strict=True))

    def recalled(self, X: Matrix, values: Array) -> Array:
        """The ``values`` of encoded rows, with those of known rows replaced."""
        return np.array(list(map(self._by_key.get, _keys(X), values.tolist())))
