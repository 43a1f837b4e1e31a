"""Inverses of symmetric float32 matrices.

The matrices are `padded`, and only their lower triangles have meaning unless they are mirrored.
"""

import numpy as np

from fbeta.runtime import linalg
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit
from fbeta.runtime.lanes import WIDTH, full, load, store

#: Up to here the sweep is 1.6 times as fast as LAPACK with AVX-512, which is 9% of a learned fit.
_MOST_SWEPT = 640


@jit
def padded(n: int) -> Array:
    """Zeros, in whole panels. Further columns keep rows from sharing the same cache sets."""
    size = -(-n // WIDTH) * WIDTH
    return np.zeros((size, size + 16), np.float32)


@jit
def _subtract_product(out: Array, A: Array, B: Array, lower: np.bool_) -> None:
    """Subtract A'B, where both have as many rows as there are lanes."""
    stride, left = out.shape[1], np.empty(len(out) * WIDTH, np.float32)
    panel = np.empty((WIDTH, WIDTH), np.float32)
    for k in range(WIDTH):
        source = A[k]
        for i in range(0, len(out), 4):
            for m in range(4):
                left[np.uint64(i * WIDTH + 4 * k + m)] = source[np.uint64(i + m)]
    for j in range(0, stride - 16, WIDTH):
        for k in range(WIDTH):
            store(panel, k * WIDTH, load(B, k * stride + j))
        for i in range(j if lower else 0, len(out), 4):
            at, a = i * stride + j, left[i * WIDTH :]
            s0, s1 = load(out, at), load(out, at + stride)
            s2 = load(out, at + 2 * stride)
            s3 = load(out, at + 3 * stride)
            for k in range(WIDTH):
                b = load(panel, k * WIDTH)
                s0 = s0 - full(a[4 * k]) * b
                s1 = s1 - full(a[4 * k + 1]) * b
                s2 = s2 - full(a[4 * k + 2]) * b
                s3 = s3 - full(a[4 * k + 3]) * b
            store(out, at, s0)
            store(out, at + stride, s1)
            store(out, at + 2 * stride, s2)
            store(out, at + 3 * stride, s3)


@jit
def mirror(A: Array) -> None:
    """Copy the lower triangle to the upper."""
    for low in range(0, len(A), 16):  # In strips, which stay in cache.
        for j in range(low + 16):
            row = A[j]
            for i in range(max(low, j + 1), low + 16):
                row[np.uint64(i)] = A[np.uint64(i), j]


def invert(A: Array, n: int) -> None:
    """Overwrite the first n rows and columns with their inverse, mirrored.

    Raises ``LinAlgError`` if the matrix is not positive definite.
    """
    if n > _MOST_SWEPT:
        linalg.square(linalg.invert(linalg.cholesky(A[:n, :n])))
    elif not _invert_by_sweeps(A, n):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    mirror(A)


@jit
def _invert_by_sweeps(A: Array, n: int) -> bool:
    """Goodnight's sweep operator, a block at a time. Returns whether it succeeded."""
    size, stride = A.shape
    for i in range(n, size):
        A[i, i] = 1.0
    pivots = np.empty((WIDTH, WIDTH), np.float32)
    rows = np.zeros((WIDTH, stride), np.float32)
    swept = np.zeros((WIDTH, stride), np.float32)
    for low in range(0, size, WIDTH):
        high = low + WIDTH
        for k in range(WIDTH):
            for j in range(0, low, WIDTH):
                store(rows, k * stride + j, load(A, (low + k) * stride + j))
            for m in range(WIDTH):
                pivots[k, m] = A[low + max(k, m), low + min(k, m)]
        for i in range(high, size):
            source = A[i, low:high]
            for k in range(WIDTH):
                rows[k, np.uint64(i)] = source[k]
        if not _sweep(pivots):
            return False
        swept[:] = 0.0
        # Python's own False and True would each have it compiled anew.
        _subtract_product(swept, pivots, rows, np.bool_(False))
        _subtract_product(A, rows, swept, np.bool_(True))
        for k in range(WIDTH):
            for j in range(0, low, WIDTH):
                store(A, (low + k) * stride + j, load(swept, k * stride + j))
            store(A, (low + k) * stride + low, load(pivots, k * WIDTH))
        for i in range(high, size):
            target = A[i, low:high]
            for k in range(WIDTH):
                target[k] = swept[k, np.uint64(i)]
    for i in range(size):
        row = A[i]
        for j in range(i + 1):
            row[j] = -row[j]
    return True


@jit
def _sweep(A: Array) -> bool:
    """Overwrite one block with minus its inverse."""
    for k in range(WIDTH):
        if not A[k, k] > 0:
            return False
        inverse = np.float32(1) / A[k, k]
        row = load(A, k * WIDTH) * full(inverse)
        for i in range(WIDTH):
            factor = A[i, k]
            store(A, i * WIDTH, load(A, i * WIDTH) - full(factor) * row)
            A[i, k] = factor * inverse
        store(A, k * WIDTH, row)
        A[k, k] = -inverse
    return True
