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

from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit_sum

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


def invert(L: Array) -> Array:
    """Overwrite the triangle L with its inverse."""
    if len(L) <= _SMALL:
        _invert_small(L)
        return L
    # By halves, since LAPACK's own routine runs at a third of the speed of these products.
    half = len(L) // 16 * 8
    first = invert(L[:half, :half])
    corner = L[half:, :half]
    second = invert(L[half:, half:])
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
