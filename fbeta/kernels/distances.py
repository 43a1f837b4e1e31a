"""Distances and dot products between dense or sparse rows.

Dense distances sum the differences themselves. The usual |x|² + |z|² - 2 x.z loses every digit
on a column of large, close values.
"""

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import Array, Matrix, as_dense
from fbeta.runtime.jit import jit, jit_sum
from fbeta.runtime.lanes import WIDTH64, full64, load, magnitude, store

_KINDS = {"sqeuclidean": 0, "cityblock": 1, "dot": 2}
#: Rows measured at a time. Each panel of targets that is loaded serves them all.
_ROWS = 4


@jit
def _dense(kind: int, A: Array, panels: Array, out: Array) -> None:
    """``out`` is padded to whole panels, each of which holds some targets transposed."""
    last, features, stride = len(A) - 1, A.shape[1], out.shape[1]
    for p in range(len(panels)):
        at = p * features * WIDTH64
        for i in range(0, len(A), _ROWS):
            i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            d0 = d1 = d2 = d3 = full64(0)
            for k in range(features):
                z = load(panels, at + k * WIDTH64)
                x0, x1, x2, x3 = (
                    full64(A[i, k]),
                    full64(A[i1, k]),
                    full64(A[i2, k]),
                    full64(A[i3, k]),
                )
                if kind == 2:
                    d0, d1, d2, d3 = d0 + x0 * z, d1 + x1 * z, d2 + x2 * z, d3 + x3 * z
                    continue
                x0, x1, x2, x3 = x0 - z, x1 - z, x2 - z, x3 - z
                if kind == 0:
                    d0, d1, d2, d3 = d0 + x0 * x0, d1 + x1 * x1, d2 + x2 * x2, d3 + x3 * x3
                else:
                    d0, d1 = d0 + magnitude(x0), d1 + magnitude(x1)
                    d2, d3 = d2 + magnitude(x2), d3 + magnitude(x3)
            for row, total in ((i, d0), (i1, d1), (i2, d2), (i3, d3)):
                store(out, row * stride + p * WIDTH64, total)


@jit
def _add_shared(kind: int, A: tuple[Array, ...], B: tuple[Array, ...], out: Array) -> None:
    """Correct ``out`` for the features that a CSR row of A and a CSC row of B both have."""
    (a_values, a_features, a_starts), (b_values, b_rows, b_starts) = A, B
    for i in range(len(out)):
        row = out[i]
        for entry in range(a_starts[i], a_starts[i + 1]):
            x, feature = a_values[entry], a_features[entry]
            for other in range(b_starts[feature], b_starts[feature + 1]):
                z = b_values[other]
                if kind == 1:
                    row[b_rows[other]] += abs(x - z) - abs(x) - abs(z)
                else:
                    row[b_rows[other]] += x * z if kind == 2 else -2.0 * x * z


def from_origin(measure: str, A: Matrix) -> Array:
    """Each row's L1 norm for "cityblock", else its squared length."""
    return np.asarray((abs(A) if measure == "cityblock" else A * A).sum(axis=1)).ravel()


class Targets:
    """Rows laid out once, so that any others can be measured against them quickly."""

    def __init__(self, measure: str, B: Matrix) -> None:
        self.measure = measure
        self.size, self.features = B.shape
        self.sparse = sparse.issparse(B)
        if self.sparse:
            # Sparse distances do cancel, so a full column of large values goes the dense way.
            large = np.bincount(B.indices[np.abs(B.data) > 1e3])
            self.full = np.flatnonzero(large == self.size) if measure != "dot" else large[:0]
            if len(self.full):
                self.dense, B = Targets(measure, B[:, self.full].toarray()), self._rest(B)
            self.index, self.norms = B.tocsc(), from_origin(measure, B)
            self.depth = 2 + 8 * B.nnz // max(1, self.size)
        else:
            padded = np.zeros((-(-self.size // WIDTH64), WIDTH64, self.features))
            padded.reshape(-1, self.features)[: self.size] = B
            self.panels = np.ascontiguousarray(padded.transpose(0, 2, 1))
            self.depth = self.features

    def _rest(self, A: Matrix) -> Matrix:
        values = np.where(np.isin(A.indices, self.full), 0.0, A.data)
        return sparse.csr_array((values, A.indices, A.indptr), A.shape)

    def against(self, A: Matrix) -> Array:
        """The measure between each row of A and each target."""
        if A.shape[1] != self.features:
            raise ValueError(f"rows of {A.shape[1]} features against targets of {self.features}")
        kind, n = _KINDS[self.measure], A.shape[0]
        if self.sparse:
            A = sparse.csr_array(A)
            out = np.zeros((n, self.size))
            if len(self.full):
                out, A = self.dense.against(A[:, self.full]), self._rest(A)
            if kind != 2:
                out += self.norms
                out += from_origin(self.measure, A)[:, None]
            rows, columns = ((M.data, M.indices, M.indptr) for M in (A, self.index))
            _add_shared(kind, rows, columns, out)
            return out if kind == 2 else np.maximum(out, 0.0, out=out)
        A = np.require(as_dense(A), np.float64, ["C", "W"])
        out = np.empty((n, len(self.panels) * WIDTH64))
        _dense(kind, A, self.panels, out)
        return np.ascontiguousarray(out[:, : self.size])


@jit_sum
def _by_feature(squared: bool, columns: Array, W: Array) -> Array:
    out = np.zeros(columns.shape[0])
    for i in range(len(W)):
        for k in range(columns.shape[0]):
            total = 0.0
            for j in range(len(W)):
                gap = columns[k, i] - columns[k, j]
                total += W[i, j] * (gap * gap if squared else abs(gap))
            out[k] += total
    return out


def by_feature(measure: str, X: Array, W: Array) -> Array:
    """Each feature's part of sum(W * D), where D holds the distances among the rows of X."""
    return _by_feature(measure == "sqeuclidean", np.ascontiguousarray(X.T), W)
