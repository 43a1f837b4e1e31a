"""Distances and dot products between rows, and their derivatives.

A measure is "sqeuclidean", "cityblock", "dot", or a `Mixed` distance. Dense distances sum the
differences themselves, since |x|² + |z|² - 2 x.z loses every digit on large, close values.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import Array, Matrix, as_dense
from fbeta.runtime.jit import jit, jit_sum
from fbeta.runtime.lanes import (
    WIDTH,
    WIDTH64,
    broadcast,
    full,
    load,
    magnitude,
    store,
    where_greater,
    where_unequal,
)

#: `gradient` takes this number of rows of weights at a time, which fit in the fastest cache.
_TILE_ROWS = 128


class Mixed(NamedTuple):
    """The learned kernel's distance, given as the numbers of entries in u, in v, and of codes.

    A row holds u, then v, then category codes, and then a weight w for each code.

        D = sum |u - u'|  +  sum (v - v')²  +  sum (w + w') [code != code']
    """

    absolute: int
    squared: int
    codes: int


def _sizes(measure: str | Mixed, features: int) -> tuple[int, ...]:
    """The three counts of a `Mixed` distance, and then that of entries which are multiplied."""
    if isinstance(measure, Mixed):
        return (*measure, 0)
    return tuple(features * (measure == name) for name in ("cityblock", "sqeuclidean", None, "dot"))


def _require_width(A: Matrix, features: int) -> None:
    """Jitted code would read past the end of a row of another length."""
    if A.shape[1] != features:
        raise ValueError(f"expected rows of {features} features, not {A.shape[1]}")


@jit
def _fill_dense(sizes: tuple[int, ...], A: Array, panels: Array, out: Array, lower: int) -> None:
    """Measure four rows of A at a time, so that each vector of targets is loaded once for all."""
    absolute, squared, codes, products = sizes
    n, features = A.shape
    width, stride = panels.shape[2], out.shape[1]
    for p in range(len(panels)):
        panel = p * features * width
        for i0 in range(min(p * width, lower // 4 * 4), n, 4):
            i1, i2, i3 = min(i0 + 1, n - 1), min(i0 + 2, n - 1), min(i0 + 3, n - 1)
            a0, a1, a2, a3 = i0 * features, i1 * features, i2 * features, i3 * features
            d0 = d1 = d2 = d3 = full(A.dtype.type(0))
            for k in range(absolute):
                z = load(panels, panel + k * width)
                d0 = d0 + magnitude(broadcast(A, a0 + k) - z)
                d1 = d1 + magnitude(broadcast(A, a1 + k) - z)
                d2 = d2 + magnitude(broadcast(A, a2 + k) - z)
                d3 = d3 + magnitude(broadcast(A, a3 + k) - z)
            for k in range(absolute, absolute + squared):
                z = load(panels, panel + k * width)
                g0, g1 = broadcast(A, a0 + k) - z, broadcast(A, a1 + k) - z
                g2, g3 = broadcast(A, a2 + k) - z, broadcast(A, a3 + k) - z
                d0, d1, d2, d3 = d0 + g0 * g0, d1 + g1 * g1, d2 + g2 * g2, d3 + g3 * g3
            for k in range(absolute + squared, absolute + squared + codes):
                m = k + codes
                z, w = load(panels, panel + k * width), load(panels, panel + m * width)
                d0 = where_unequal(broadcast(A, a0 + k), z, d0 + (w + broadcast(A, a0 + m)), d0)
                d1 = where_unequal(broadcast(A, a1 + k), z, d1 + (w + broadcast(A, a1 + m)), d1)
                d2 = where_unequal(broadcast(A, a2 + k), z, d2 + (w + broadcast(A, a2 + m)), d2)
                d3 = where_unequal(broadcast(A, a3 + k), z, d3 + (w + broadcast(A, a3 + m)), d3)
            for k in range(products):
                z = load(panels, panel + k * width)
                d0, d1 = d0 + broadcast(A, a0 + k) * z, d1 + broadcast(A, a1 + k) * z
                d2, d3 = d2 + broadcast(A, a2 + k) * z, d3 + broadcast(A, a3 + k) * z
            store(out, i0 * stride + p * width, d0)
            store(out, i1 * stride + p * width, d1)
            store(out, i2 * stride + p * width, d2)
            store(out, i3 * stride + p * width, d3)


class Targets:
    """Dense rows, laid out once so that other rows can be measured against them quickly."""

    def __init__(self, measure: str | Mixed, B: Array, dtype: type = np.float64) -> None:
        self.count, self.features = B.shape
        self.sizes = _sizes(measure, self.features)
        width = WIDTH if dtype is np.float32 else WIDTH64
        grouped: Array = np.zeros((-(-self.count // width), width, self.features), dtype)
        grouped.reshape(len(grouped) * width, self.features)[: self.count] = B
        #: Each panel holds a vector's worth of targets, transposed and padded with zeros.
        self.panels = np.ascontiguousarray(grouped.transpose(0, 2, 1))
        #: The cost of one distance, in multiply-adds of float64.
        self.depth = self.features * self.panels.itemsize // 8

    def against(self, A: Matrix) -> Array:
        """The measure between each row of A and each target."""
        return np.ascontiguousarray(self.padded_against(A)[:, : self.count])

    def padded_against(self, A: Matrix, lower: int = 0) -> Array:
        """The same with spare columns. The first ``lower`` rows are unset above the diagonal."""
        _require_width(A, self.features)
        absolute, squared, codes, products = self.sizes
        _require_width(A, absolute + squared + 2 * codes + products)
        A = np.require(as_dense(A), self.panels.dtype, ["C", "W"])
        out = np.empty((len(A), len(self.panels) * self.panels.shape[2]), A.dtype)
        _fill_dense(self.sizes, A, self.panels, out, lower)
        return out


@jit
def _add_shared(
    cityblock: bool, scale: float, A: tuple[Array, ...], B: tuple[Array, ...], out: Array
) -> None:
    """Correct ``out`` for the features that a CSR row of A and a CSC row of B both have."""
    a_values, a_features, a_starts = A
    b_values, b_rows, b_starts = B
    for i in range(len(out)):
        row = out[i]
        for entry in range(a_starts[i], a_starts[i + 1]):
            x, feature = a_values[entry], a_features[entry]
            for other in range(b_starts[feature], b_starts[feature + 1]):
                z = b_values[other]
                if cityblock:
                    row[b_rows[other]] += abs(x - z) - abs(x) - abs(z)
                else:
                    row[b_rows[other]] += scale * x * z


def from_origin(measure: str, A: Matrix) -> Array:
    """Each row's L1 norm for "cityblock", or else its squared length."""
    return np.asarray((abs(A) if measure == "cityblock" else A * A).sum(axis=1)).ravel()


class SparseTargets:
    """`Targets` for sparse rows. A distance is two norms, corrected for the shared features."""

    def __init__(self, measure: str, B: Matrix) -> None:
        self.measure = measure
        # That sum loses the digits of a full column of large values, so it is measured densely.
        large = np.bincount(B.indices[np.abs(B.data) > 1e3])
        self.dense_columns = np.flatnonzero((large == B.shape[0]) & (measure != "dot"))
        if len(self.dense_columns):
            self.dense = Targets(measure, B[:, self.dense_columns].toarray())
            B = self._without_dense_columns(B)
        self.by_column, self.norms = B.tocsc(), from_origin(measure, B)
        self.depth = 2 + 8 * B.nnz // max(1, B.shape[0])

    def _without_dense_columns(self, A: Matrix) -> Matrix:
        values = np.where(np.isin(A.indices, self.dense_columns), 0.0, A.data)
        return sparse.csr_array((values, A.indices, A.indptr), A.shape)

    def against(self, A: Matrix) -> Array:
        """The measure between each row of A and each target."""
        _require_width(A, self.by_column.shape[1])
        A = sparse.csr_array(A)
        out = np.zeros((A.shape[0], len(self.norms)))
        if len(self.dense_columns):
            out = self.dense.against(A[:, self.dense_columns])
            A = self._without_dense_columns(A)
        rows, columns = ((M.data, M.indices, M.indptr) for M in (A, self.by_column))
        if self.measure == "dot":
            _add_shared(False, 1.0, rows, columns, out)
            return out
        out += self.norms
        out += from_origin(self.measure, A)[:, None]
        _add_shared(self.measure == "cityblock", -2.0, rows, columns, out)
        return np.maximum(out, 0.0, out=out)


@jit_sum
def _fill_weighted_parts(powers: Array, A: Array, columns: Array, W: Array, out: Array) -> None:
    for i in range(len(A)):
        for k in range(A.shape[1]):
            a, others, weights, total = A[i, k], columns[k], W[i], 0.0
            if powers[k] == 0:
                for j in range(len(others)):
                    total += weights[j] if a != others[j] else 0.0
            elif powers[k] == 1:
                for j in range(len(others)):
                    total += weights[j] * abs(a - others[j])
            else:
                for j in range(len(others)):
                    total += weights[j] * np.square(a - others[j])
            out[i, k] = total


def weighted_parts(measure: str | Mixed, entries: Array, A: Array, Z: Array, W: Array) -> Array:
    """For each row i of A and each entry, sum W[i, j] times that entry's distance to Z[j].

    A has one column for each of the ``entries``, and Z has whole rows.
    """
    absolute, squared, codes, _ = _sizes(measure, Z.shape[1])
    powers = np.repeat([1, 2, 0], [absolute, squared, codes])[entries]
    columns, out = np.ascontiguousarray(Z[:, entries].T, A.dtype), np.empty(A.shape)
    _fill_weighted_parts(powers, np.ascontiguousarray(A), columns, W, out)
    return out * np.where(powers, 1, 2 * Z[0, entries + codes])


@jit
def _add_gradient(
    sizes: tuple[int, ...], columns: Array, W: Array, n: int, tile: Array, out: Array
) -> None:
    """``columns`` and ``out`` have a row for each entry. ``tile`` is workspace for a part of W."""
    absolute, squared, codes = sizes
    stride = columns.shape[1]
    for low in range(0, n, WIDTH):
        for first in range(0, n, len(tile)):
            count = min(len(tile), n - first)
            for j in range(count):
                store(tile, j * WIDTH, load(W, (first + j) * W.shape[1] + low))
            for k in range(absolute + squared + codes):
                own, others = load(columns, k * stride + low), k * stride + first
                total = negative = full(np.float32(0))
                if k < absolute:
                    for j in range(count):
                        w, other = load(tile, j * WIDTH), broadcast(columns, others + j)
                        total = where_greater(own, other, total + w, total)
                        negative = where_greater(other, own, negative + w, negative)
                elif k < absolute + squared:
                    for j in range(count):
                        w, other = load(tile, j * WIDTH), broadcast(columns, others + j)
                        total = total + w * (own - other)
                    total = total + total
                else:
                    for j in range(count):
                        w, other = load(tile, j * WIDTH), broadcast(columns, others + j)
                        total = where_unequal(own, other, total + w, total)
                # A code has no derivative, but its weight has.
                at = (k if k < absolute + squared else k + codes) * stride + low
                store(out, at, load(out, at) + (total - negative))


def gradient(measure: Mixed, A: Array, W: Array) -> Array:
    """The derivative of sum(W * D) / 2 by each entry of A, where D is among the rows of A.

    W is symmetric, and comes from `fbeta.runtime.linalg.padded`.
    """
    columns, out = np.zeros((2, A.shape[1], len(W)), np.float32)
    columns[:, : len(A)] = A.T
    tile = np.empty((_TILE_ROWS, WIDTH), np.float32)
    _add_gradient(tuple(measure), columns, W, len(A), tile, out)
    return out[:, : len(A)].T
