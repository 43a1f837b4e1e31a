"""Dense linear algebra, mostly by scipy's LAPACK, in place on row-major blocks.

scipy's own wrappers hold the GIL and copy any block that is not a whole Fortran array. LAPACK
sees each matrix transposed, so our lower triangle is its "U". Use these products in place of
``@``: numpy has a second BLAS, whose threads would compete with scipy's.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import blas

from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit, jit_sum
from fbeta.runtime.lanes import WIDTH, broadcast, full, load, store

#: Up to this size, `invert` is 1.6 times as fast by sweeping as by LAPACK, given AVX-512.
#: That saves 9% of a fit of the learned kernel.
_MAX_SWEPT_ROWS = 640
_MAX_DIRECT_INVERSE_ROWS = 80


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
    """The routine's name for the precision of A."""
    return ("s" if A.dtype == np.float32 else "d") + routine


def cholesky(A: Array) -> Array:
    """Overwrite the lower triangle of A with L, where A = LL'. The upper is never read."""
    _call(_typed("potrf", A), b"U", len(A), A, lapack=True)
    return A


def invert_triangle(L: Array) -> Array:
    """Overwrite the lower triangle L with its inverse."""
    if len(L) <= _MAX_DIRECT_INVERSE_ROWS:
        _call(_typed("trtri", L), b"U", b"N", len(L), L, lapack=True)
        return L
    # By halves, since LAPACK's own routine runs at half the speed of these products.
    half = len(L) // 16 * 8
    first, second = invert_triangle(L[:half, :half]), invert_triangle(L[half:, half:])
    corner = L[half:, :half]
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


def solve(L: Array, b: Array) -> Array:
    """(LL')⁻¹b, in float64. For one vector, BLAS is several times faster than LAPACK."""
    return blas.dtrsv(L.T, blas.dtrsv(L.T, b, trans=1))


def add_products(out: Array, A: Array, scale: float, *, of_columns: bool = False) -> Array:
    """Add ``scale`` AA' (or A'A, ``of_columns``) to the lower triangle of ``out``."""
    flag, depth = (b"N", len(A)) if of_columns else (b"T", A.shape[1])
    _call(_typed("syrk", A), b"U", flag, len(out), depth, float(scale), A, 1.0, out)
    return out


def add_outer(out: Array, v: Array, scale: float) -> Array:
    """Add ``scale`` vv' to all of ``out``."""
    row = v[None]
    _call(_typed("gemm", out), b"N", b"T", len(v), len(v), 1, float(scale), row, row, 1.0, out)
    return out


def add_cross_products(out: Array, A: Array, B: Array, scale: float) -> Array:
    """Add ``scale`` (A'B + B'A) to the lower triangle of ``out``."""
    _call(_typed("syr2k", A), b"U", b"N", len(out), len(A), float(scale), A, B, 1.0, out)
    return out


@jit_sum
def _matvec(A: Array, x: Array, out: Array) -> None:
    for i in range(A.shape[0]):
        total = 0.0
        for j in range(A.shape[1]):
            total += A[i, j] * x[j]
        out[i] = total


def matvec(A: Array, x: Array) -> Array:
    """Ax, in float64. Unlike with BLAS, a row's result does not depend on the rows around it."""
    out = np.empty(len(A))
    _matvec(A, x, out)
    return out


@jit_sum
def _vecmat(x: Array, A: Array, out: Array) -> None:
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            out[j] += x[i] * A[i, j]


def vecmat(x: Array, A: Array) -> Array:
    """x'A, in float64."""
    out = np.zeros(A.shape[1])
    _vecmat(x, A, out)
    return out


def inner(a: Array, b: Array) -> float:
    """The sum of a * b."""
    return float(matvec(a.reshape(1, -1), b.ravel())[0])


@jit
def _gather(K: Array, rows: Array, columns: Array, out: Array) -> None:
    for i in range(len(rows)):
        row = np.uint64(rows[i])  # An unsigned index spares numba's test for a negative one.
        for j in range(len(columns)):
            out[i, j] = K[row, np.uint64(columns[j])]


def gather(K: Array, rows: Array, columns: Array) -> Array:
    """K[rows][:, columns], several times faster than by numpy."""
    out = np.empty((len(rows), len(columns)))
    _gather(K, rows, columns, out)
    return out


def padded(n: int) -> Array:
    """A float32 matrix of zeros for `invert`, whose size is n rounded up to whole vectors.

    It has 16 more columns, which keep its rows from falling into the same cache sets.
    """
    size = -(-n // WIDTH) * WIDTH
    return np.zeros((size, size + 16), np.float32)


@jit
def mirror(A: Array) -> None:
    """Copy the lower triangle of a `padded` matrix to the upper."""
    for low in range(0, len(A), 16):  # Strips of 16 rows stay in the cache.
        for j in range(low + 16):
            for i in range(max(low, j + 1), low + 16):
                A[j, np.uint64(i)] = A[np.uint64(i), j]


def invert(A: Array, n: int) -> None:
    """Overwrite the first n rows and columns of a `padded` symmetric matrix with their inverse.

    Only the lower triangle is read. Raises ``LinAlgError`` if it is not positive definite.
    """
    if n > _MAX_SWEPT_ROWS:
        square(invert_triangle(cholesky(A[:n, :n])))
    else:
        np.fill_diagonal(A[n:, n:], 1.0)
        pivots = np.empty((WIDTH, WIDTH), np.float32)
        rows, swept = np.zeros((2, WIDTH, A.shape[1]), np.float32)
        if not _invert_by_sweeps(A, pivots, rows, swept):
            raise np.linalg.LinAlgError("the matrix is not positive definite")
    mirror(A)


@jit
def _invert_by_sweeps(A: Array, pivots: Array, rows: Array, swept: Array) -> bool:
    """Apply Goodnight's sweep operator to `WIDTH` rows at a time. Return whether it succeeded.

    The other arguments are workspace: for the diagonal block, and for its rows before and after.
    """
    size, stride = A.shape
    for low in range(0, size, WIDTH):
        for k in range(WIDTH):
            for j in range(0, size, WIDTH):
                store(rows, k * stride + j, load(A, (low + k) * stride + j))
                store(swept, k * stride + j, full(np.float32(0)))
        for i in range(low, size):  # Right of the diagonal, a row is stored as a column.
            for k in range(min(WIDTH, i - low)):
                rows[k, np.uint64(i)] = A[np.uint64(i), np.uint64(low + k)]
        for k in range(WIDTH):
            store(pivots, k * WIDTH, load(rows, k * stride + low))
        if not _sweep(pivots):
            return False
        # numba would compile the function once for each of Python's own False and True.
        _subtract_product(swept, pivots, rows, np.bool_(False))
        _subtract_product(A, rows, swept, np.bool_(True))
        for k in range(WIDTH):
            for j in range(0, low, WIDTH):
                store(A, (low + k) * stride + j, load(swept, k * stride + j))
            store(A, (low + k) * stride + low, load(pivots, k * WIDTH))
        for i in range(low + WIDTH, size):
            for k in range(WIDTH):
                A[np.uint64(i), np.uint64(low + k)] = swept[k, np.uint64(i)]
    for i in range(size):  # Sweeping every row leaves minus the inverse.
        for j in range(0, i + 1, WIDTH):
            store(A, i * stride + j, load(A, i * stride + j) * full(np.float32(-1)))
    return True


@jit
def _subtract_product(out: Array, A: Array, B: Array, lower: np.bool_) -> None:
    """Subtract A'B, where both have `WIDTH` rows. ``lower`` skips blocks above the diagonal."""
    stride = out.shape[1]
    for j in range(0, stride - 16, WIDTH):
        for i in range(j if lower else 0, len(out), 4):
            at = i * stride + j
            s0 = load(out, at)
            s1 = load(out, at + stride)
            s2 = load(out, at + 2 * stride)
            s3 = load(out, at + 3 * stride)
            for k in range(WIDTH):
                a, b = k * A.shape[1] + i, load(B, k * stride + j)
                s0 = s0 - broadcast(A, a) * b
                s1 = s1 - broadcast(A, a + 1) * b
                s2 = s2 - broadcast(A, a + 2) * b
                s3 = s3 - broadcast(A, a + 3) * b
            store(out, at, s0)
            store(out, at + stride, s1)
            store(out, at + 2 * stride, s2)
            store(out, at + 3 * stride, s3)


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
