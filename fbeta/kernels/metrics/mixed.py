"""The warped metric's distance, and its gradient, in float32.

A row has four runs of entries: u, then v, then category codes, then each code's weight w.

    D = sum |u - u'|  +  sum (v - v')²  +  sum (w + w') [code != code']
"""

from typing import NamedTuple

import numpy as np

from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit, jit_sum
from fbeta.runtime.lanes import WIDTH, full, load, magnitude, store, where_greater, where_unequal

#: Rows measured at a time. Each panel that is loaded serves them all.
_ROWS = 4
#: Rows of weights that stay in the fastest cache while every column uses them.
_TILE = 128


class Mixed(NamedTuple):
    """The measure, as the number of entries in u, in v, and of codes."""

    absolute: int
    squared: int
    codes: int


@jit
def _panels(B: Array) -> Array:
    """The rows transposed in panels of `WIDTH`, and padded with zeros."""
    out = np.zeros((-(-len(B) // WIDTH), B.shape[1], WIDTH), np.float32)
    for j in range(len(B)):
        for k in range(B.shape[1]):
            out[j // WIDTH, k, j % WIDTH] = B[j, k]
    return out


@jit
def _distances(sizes: tuple[int, ...], A: Array, panels: Array, out: Array, lower: int) -> None:
    """Fill ``out``, which is padded to whole panels. Rows before ``lower`` stop at the diagonal."""
    absolute, squared, codes = sizes
    first_code = absolute + squared
    last = len(A) - 1
    stride = out.shape[1]
    for i in range(0, len(A), _ROWS):
        i1 = min(i + 1, last)
        i2 = min(i + 2, last)
        i3 = min(i + 3, last)
        a0, a1, a2, a3 = A[i], A[i1], A[i2], A[i3]
        for p in range(i // WIDTH + 1 if i3 < lower else len(panels)):
            at = p * A.shape[1] * WIDTH
            d0 = d1 = d2 = d3 = full(0)
            for k in range(absolute):
                z = load(panels, at + k * WIDTH)
                d0 = d0 + magnitude(full(a0[k]) - z)
                d1 = d1 + magnitude(full(a1[k]) - z)
                d2 = d2 + magnitude(full(a2[k]) - z)
                d3 = d3 + magnitude(full(a3[k]) - z)
            for k in range(np.uint64(absolute), np.uint64(first_code)):
                z = load(panels, at + np.int64(k) * WIDTH)
                g0 = full(a0[k]) - z
                g1 = full(a1[k]) - z
                g2 = full(a2[k]) - z
                g3 = full(a3[k]) - z
                d0 = d0 + g0 * g0
                d1 = d1 + g1 * g1
                d2 = d2 + g2 * g2
                d3 = d3 + g3 * g3
            for k in range(np.uint64(first_code), np.uint64(first_code + codes)):
                m = k + np.uint64(codes)
                z = load(panels, at + np.int64(k) * WIDTH)
                w = load(panels, at + np.int64(m) * WIDTH)
                d0 = where_unequal(full(a0[k]), z, d0 + (w + full(a0[m])), d0)
                d1 = where_unequal(full(a1[k]), z, d1 + (w + full(a1[m])), d1)
                d2 = where_unequal(full(a2[k]), z, d2 + (w + full(a2[m])), d2)
                d3 = where_unequal(full(a3[k]), z, d3 + (w + full(a3[m])), d3)
            for row, total in ((i, d0), (i1, d1), (i2, d2), (i3, d3)):
                store(out, row * stride + p * WIDTH, total)


class MixedTargets:
    """As `Targets`, for a `Mixed` measure."""

    def __init__(self, measure: Mixed, B: Array) -> None:
        self.measure, (self.size, self.features) = measure, B.shape
        self.panels = _panels(np.ascontiguousarray(B, np.float32))

    def against(self, A: Array, lower: int = 0) -> Array:
        """The distances. Those above the diagonal are left unset in the first ``lower`` rows."""
        if not A.shape[1] == self.features == sum(self.measure) + self.measure.codes:
            raise ValueError(f"rows of {A.shape[1]} entries against targets of {self.features}")
        out = np.empty((len(A), len(self.panels) * WIDTH), np.float32)
        _distances(
            tuple(self.measure), np.ascontiguousarray(A, np.float32), self.panels, out, lower
        )
        return out[:, : self.size]


@jit
def _precise_distances(sizes: tuple[int, ...], A: Array, columns: Array) -> Array:
    absolute, squared, codes = sizes
    out = np.zeros((len(A), columns.shape[1]))
    for i in range(len(A)):
        row = out[i]
        for k in range(absolute + squared + codes):
            a, others = A[i, k], columns[k]
            if k < absolute:
                for j in range(len(row)):
                    row[j] += abs(a - others[j])
            elif k < absolute + squared:
                for j in range(len(row)):
                    row[j] += (a - others[j]) ** 2
            else:
                for j in range(len(row)):
                    row[j] += 2 * A[i, k + codes] * (a != others[j])
    return out


class PreciseTargets:
    """As `MixedTargets`, in float64."""

    def __init__(self, measure: Mixed, B: Array) -> None:
        self.measure, self.columns = measure, np.ascontiguousarray(B.T, float)

    def against(self, A: Array) -> Array:
        if A.shape[1] != len(self.columns):
            raise ValueError(f"rows of {A.shape[1]} entries against targets of {len(self.columns)}")
        return _precise_distances(tuple(self.measure), np.ascontiguousarray(A, float), self.columns)


@jit_sum
def _weighted_parts(powers: Array, A: Array, columns: Array, W: Array) -> Array:
    out = np.empty(A.shape)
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
    return out


def weighted_parts(measure: Mixed, entries: Array, A: Array, Z: Array, W: Array) -> Array:
    """For each row i and each of the ``entries``, sum W[i, j] times its distance to Z[j].

    A has one column for each of the entries, and Z has whole embedded rows.
    """
    powers = np.repeat([1, 2, 0], measure)[entries]
    factors = np.where(powers, 1, 2 * Z[0, entries + measure.codes])
    A, columns = (np.ascontiguousarray(part, A.dtype) for part in (A, Z[:, entries].T))
    return factors * _weighted_parts(powers, A, columns, W)


@jit
def _gradient(sizes: tuple[int, ...], columns: Array, W: Array, n: int) -> Array:
    absolute, squared, codes = sizes
    stride = columns.shape[1]
    out = np.zeros(columns.shape, np.float32)
    tile = np.empty((_TILE, WIDTH), np.float32)
    for low in range(0, n, WIDTH):
        for first in range(0, n, _TILE):
            count = min(_TILE, n - first)
            for j in range(count):
                store(tile, j * WIDTH, load(W, (first + j) * W.shape[1] + low))
            for k in range(absolute + squared + codes):
                others, entries = columns[k, first:], load(columns, k * stride + low)
                total = less = full(0)
                if k < absolute:
                    for j in range(count):
                        w, x = load(tile, j * WIDTH), full(others[j])
                        total = where_greater(entries, x, total + w, total)
                        less = where_greater(x, entries, less + w, less)
                elif k < absolute + squared:
                    for j in range(count):
                        total = total + load(tile, j * WIDTH) * (entries - full(others[j]))
                    total = total + total
                else:
                    for j in range(count):
                        w = load(tile, j * WIDTH)
                        total = where_unequal(entries, full(others[j]), total + w, total)
                at = (k if k < absolute + squared else k + codes) * stride + low
                store(out, at, load(out, at) + (total - less))
    return out


def gradient(measure: Mixed, A: Array, W: Array) -> Array:
    """The derivative of sum(W * D) / 2 by each entry of A, where D is among the rows of A.

    W is symmetric, and padded as in `fbeta.runtime.symmetric`.
    """
    columns = np.zeros((A.shape[1], len(W)), np.float32)
    columns[:, : len(A)] = A.T
    return _gradient(tuple(measure), columns, W, len(A))[:, : len(A)].T
