"""scipy's LAPACK, called in place on row-major blocks.

scipy's own wrappers hold the GIL and copy any block that is not a whole Fortran array. LAPACK
sees each matrix transposed, so our lower triangle is its "U". Products go through here or
through `matvec`, not ``@``: numpy has a second BLAS, whose threads would fight scipy's.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from fbeta.runtime import linalg
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit, jit_sum
from fbeta.runtime.lanes import WIDTH, full, load, store

_SMALL = 80


@cache
def _routine(library: str, name: str) -> Any:
    return ctypes.CFUNCTYPE(None)(get_cython_function_address(f"scipy.linalg.{library}", name))


def _call(name: str, *arguments: bytes | int | float | Array, lapack: bool = False) -> None:
    """Pass everything by reference, and each matrix with its leading dimension."""
    packed: list[Any] = []
    dtype, real = (np.float32, ctypes.c_float) if name[0] == "s" else (np.float64, ctypes.c_double)
    for value in arguments:
        if isinstance(value, np.ndarray):
            if value.dtype != dtype or (value.size and value.strides[1] != value.itemsize):
                raise TypeError("LAPACK needs blocks of its own type with contiguous rows")
            leading = max(1, value.shape[1], value.strides[0] // value.itemsize)
            packed += [ctypes.c_void_p(value.ctypes.data), ctypes.byref(ctypes.c_int(leading))]
        elif isinstance(value, bytes):
            packed.append(value)
        elif isinstance(value, float):
            packed.append(ctypes.byref(real(value)))
        else:
            packed.append(ctypes.byref(ctypes.c_int(value)))
    if not lapack:
        _routine("cython_blas", name)(*packed)
        return
    info = ctypes.c_int()
    _routine("cython_lapack", name)(*packed, ctypes.byref(info))
    if info.value:
        raise np.linalg.LinAlgError("the matrix is not positive definite")


def _typed(routine: str, A: Array) -> str:
    return ("s" if A.dtype == np.float32 else "d") + routine


def cholesky(A: Array) -> Array:
    """Overwrite the lower triangle of A with L, where A = LL'. The upper is never read."""
    _call(_typed("potrf", A), b"U", len(A), A, lapack=True)
    return A


@jit_sum
def _invert_small(L: Array) -> None:
    out = np.zeros(L.shape, L.dtype)
    for i in range(len(L)):
        row = out[i]
        row[i] = 1.0
        for k in range(i):
            factor, done = L[i, k], out[k]
            for j in range(k + 1):
                row[j] -= factor * done[j]
        inverse = 1 / L[i, i]
        for j in range(i + 1):
            L[i, j] = row[j] = row[j] * inverse


def invert_triangle(L: Array) -> Array:
    """Overwrite the triangle L with its inverse."""
    if len(L) <= _SMALL:
        _invert_small(L)
        return L
    # By halves, since LAPACK's own routine runs at a third of the speed of these products.
    half = len(L) // 16 * 8
    first = invert_triangle(L[:half, :half])
    corner = L[half:, :half]
    second = invert_triangle(L[half:, half:])
    _call(_typed("trmm", L), b"L", b"U", b"N", b"N", half, len(second), 1.0, first, corner)
    _call(_typed("trmm", L), b"R", b"U", b"N", b"N", half, len(second), -1.0, second, corner)
    return L


def square(L: Array) -> Array:
    """Overwrite the triangle L with the lower triangle of L'L."""
    _call(_typed("lauum", L), b"U", len(L), L, lapack=True)
    return L


def forward(L: Array, B: Array) -> Array:
    """Overwrite each row b of B with L⁻¹b."""
    _call("dtrsm", b"L", b"U", b"T", b"N", len(L), len(B), 1.0, L, B)
    return B


def times_triangle(L: Array, B: Array) -> Array:
    """Overwrite each row b of B with Lb."""
    _call(_typed("trmm", B), b"L", b"U", b"T", b"N", len(L), len(B), 1.0, L, B)
    return B


@jit_sum
def solve(L: Array, b: Array) -> Array:
    """(LL')⁻¹b. For one vector this is several times faster than LAPACK."""
    x = b.copy()
    for i in range(len(x)):
        row, total = L[i], 0.0
        for j in range(i):
            total += row[j] * x[j]
        x[i] = (x[i] - total) / row[i]
    for i in range(len(x) - 1, -1, -1):
        row = L[i]
        solved = x[i] = x[i] / row[i]
        for j in range(i):
            x[j] -= solved * row[j]
    return x


def add_products(out: Array, A: Array, scale: float, *, of_columns: bool = False) -> Array:
    """Add ``scale`` AA' (or A'A, ``of_columns``) to the lower triangle of ``out``."""
    flag, depth = (b"N", len(A)) if of_columns else (b"T", A.shape[1])
    _call(_typed("syrk", A), b"U", flag, len(out), depth, float(scale), A, 1.0, out)
    return out


def add_outer(out: Array, v: Array, scale: float) -> Array:
    """Add ``scale`` vv' to all of ``out``."""
    _call(
        _typed("gemm", out), b"N", b"T", len(v), len(v), 1, float(scale), v[None], v[None], 1.0, out
    )
    return out


def add_cross_products(out: Array, A: Array, B: Array, scale: float) -> Array:
    """Add ``scale`` (A'B + B'A) to the lower triangle of ``out``."""
    _call(_typed("syr2k", A), b"U", b"N", len(out), len(A), float(scale), A, B, 1.0, out)
    return out


@jit_sum
def matvec(A: Array, x: Array) -> Array:
    """Ax. A row's result does not depend on the rows around it."""
    out = np.empty(A.shape[0])
    for i in range(A.shape[0]):
        total = 0.0
        for j in range(A.shape[1]):
            total += A[i, j] * x[j]
        out[i] = total
    return out


@jit_sum
def vecmat(x: Array, A: Array) -> Array:
    """x'A, in float64."""
    out = np.zeros(A.shape[1])
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            out[j] += x[i] * A[i, j]
    return out


def inner(a: Array, b: Array) -> float:
    """The sum of a * b."""
    return float(matvec(a.reshape(1, -1), b.ravel())[0])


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
        linalg.square(linalg.invert_triangle(linalg.cholesky(A[:n, :n])))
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
